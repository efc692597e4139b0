//! The socket beside the file.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use redrive::admin::{Action, Admin, Filter, Repair};
use redrive::{Engine, Error, Status};
use tempfile::tempdir;

use crate::shop::{Order, Shop, place, reach, run, stock, stop};

async fn open(file: &Path) -> Engine {
    Shop::default().builder().open(file).await.unwrap()
}

async fn is_served(file: &Path) -> bool {
    let Some(admin) = Admin::connect(file).await.unwrap() else { return false };
    admin.health().await.unwrap().unwrap().is_healthy()
}

#[tokio::test]
async fn the_socket_gives_the_answers_and_the_errors_of_the_engine() {
    let (folder, shop) = (tempdir().unwrap(), Shop::default());
    let file = folder.path().join("shop.redrive");
    let engine = shop.builder().open(&file).await.unwrap();
    stock(&engine).await;
    let (near, far) = (engine.admin(), Admin::connect(&file).await.unwrap().unwrap());
    let all = Filter::default();
    assert_eq!(far.runs(&all, None, 10).await.unwrap(), near.runs(&all, None, 10).await.unwrap());
    assert_eq!(far.run(&run("order-3")).await.unwrap(), near.run(&run("order-3")).await.unwrap());
    assert!(matches!(far.act(&run("absent"), Action::Retry, None).await, Err(Error::NotFound { .. })));
    assert!(matches!(far.act(&run("order-3"), Action::Cancel, None).await, Err(Error::Refused { .. })));

    let raise = Repair::amend::<Shop>(|order| order.cents += 1).once("a raise");
    let rehearsed = far.repair(&run("order-3"), &raise.clone().dry_run()).await.unwrap();
    assert_eq!(rehearsed, near.repair(&run("order-3"), &raise.clone().dry_run()).await.unwrap());
    assert_eq!(far.repair(&run("order-3"), &raise).await.unwrap().changes, ["/cents: 500 -> 501"]);
    assert_eq!(far.repair(&run("order-3"), &raise).await.unwrap().changes, [""; 0]);
    assert!(matches!(far.repair(&run("order-3"), &Repair::rewind()).await, Err(Error::Refused { .. })));

    shop.mend();
    far.act(&run("order-3"), Action::Retry, None).await.unwrap();
    reach(&engine, "order-3", Status::Completed).await;
}

#[tokio::test]
async fn the_socket_is_the_owners_alone_and_goes_with_the_engine() {
    let folder = tempdir().unwrap();
    let engine = open(&folder.path().join("shop.redrive")).await;
    let socket = folder.path().join("shop.redrive.sock").metadata().unwrap();
    assert_eq!(socket.permissions().mode() & 0o777, 0o600);
    stop(engine).await;
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}

#[tokio::test]
async fn calls_in_flight_together_do_not_wait_for_each_others_answers() {
    let folder = tempdir().unwrap();
    let (file, socket) = (folder.path().join("shop.redrive"), folder.path().join("shop.redrive.sock"));
    let (engine, mut greeting) = (open(&file).await, [0; 64]);
    let length = UnixStream::connect(&socket).unwrap().read(&mut greeting).unwrap();
    stop(engine).await;

    // It stands in for an engine that answers nothing until it has two calls.
    let listener = UnixListener::bind(&socket).unwrap();
    let listening = std::thread::spawn(move || {
        let greet_and_listen = |mut stream: UnixStream| {
            stream.write_all(&greeting[..length]).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            stream
        };
        Vec::from_iter(listener.incoming().take(2).map(|stream| greet_and_listen(stream.unwrap()))).len()
    });
    let admin = Admin::connect(&file).await.unwrap().unwrap();
    let both = futures::future::join(admin.health(), admin.health());
    let (first, second) =
        tokio::time::timeout(Duration::from_mins(1), both).await.expect("one waited for the other");
    assert!(first.is_err() && second.is_err());
    assert_eq!(listening.join().unwrap(), 2);
}

#[tokio::test]
async fn a_stale_socket_is_replaced() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("shop.redrive");
    stop(open(&file).await).await;
    drop(UnixListener::bind(folder.path().join("shop.redrive.sock")).unwrap());
    assert!(!is_served(&file).await);
    let _engine = open(&file).await;
    assert!(is_served(&file).await);
}

#[tokio::test]
async fn a_long_path_and_a_link_to_it_are_served() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("d".repeat(200)).join("f".repeat(200));
    fs::create_dir(file.parent().unwrap()).unwrap();
    let _engine = open(&file).await;
    symlink(&file, folder.path().join("link")).unwrap();
    assert!(is_served(&file).await && is_served(&folder.path().join("link")).await);
}

#[tokio::test]
async fn an_engine_opens_without_a_socket_where_none_can_be() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("taken.sock"), "notes").unwrap();
    for name in ["taken".to_owned(), "f".repeat(255)] {
        let file = folder.path().join(name);
        let engine = open(&file).await;
        assert!(!is_served(&file).await);
        stop(engine).await;
    }
    assert_eq!(fs::read_to_string(folder.path().join("taken.sock")).unwrap(), "notes");
}

#[tokio::test(start_paused = true)]
async fn with_the_socket_off_the_error_says_so() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("shop.redrive");
    let _engine = Engine::builder().socket(false).open(&file).await.unwrap();
    let error = Admin::open(&file, Default::default()).await.unwrap_err();
    assert!(error.to_string().contains("Builder::socket"), "{error}");
}

#[tokio::test]
async fn stalled_clients_hold_up_neither_the_engine_nor_an_operator_nor_a_reopening() {
    let folder = tempdir().unwrap();
    let file = folder.path().join("shop.redrive");
    let engine = open(&file).await;
    let stall = |_| {
        let mut client = UnixStream::connect(folder.path().join("shop.redrive.sock")).unwrap();
        client.write_all(&[0xFF; 11]).unwrap();
        client
    };
    let _stalled: Vec<_> = (0..80).map(stall).collect();
    let frozen = Admin::connect(&file).await.unwrap().unwrap().freeze().await.unwrap();

    place(&engine, "order-1", Order::of(500), Status::Completed).await;
    assert_eq!(frozen.head(&run("order-1")).await.unwrap(), None);
    stop(engine).await;
    let _engine = open(&file).await;
    assert!(frozen.position().await.is_err() && frozen.position().await.is_err());
}
