//! The golden database of a cluster that was killed, with what no export holds: its roster, its leases and its outbox.

use std::path::{Path, PathBuf};
use std::process::Command;

use redrive::admin::Admin;
use redrive::{Engine, NodeOptions};
use tokio::runtime::Runtime;

use crate::outbox::{application, reaches, send};
use crate::server::program;
use crate::{Server, connect, sql};

/// The formats that have such a file.
const PINNED: [u64; 1] = [2];

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Dropping the runtime kills the nodes, which so stay in the roster.
fn fill(server: &Server) {
    let runtime = Runtime::new().unwrap();
    let nodes = runtime.block_on(async {
        let named = |name| NodeOptions::default().build("one").name(name);
        let join =
            async |options| application().node_options(options).join_postgres(server.url()).await.unwrap();
        let nodes: [Engine; 2] = [join(named("worker")).await, join(named("web").client(true)).await];
        send(&sql(server, "").await, 1).await;
        reaches(&nodes[1], 1).await;
        nodes
    });
    drop(runtime);
    drop(nodes);
    Runtime::new().unwrap().block_on(async { send(&sql(server, "").await, 10).await });
}

fn finish(server: &Server) {
    Runtime::new().unwrap().block_on(async {
        // A golden file's leases end by the clock of the machine that made it.
        sql(server, "UPDATE redrive.redrive_nodes SET expires = now()").await;
        let nodes = Admin::of_store(connect(&server.url()).await.unwrap()).nodes().await.unwrap();
        let listed = Vec::from_iter(nodes.iter().map(|node| (&*node.name, node.shards.len())));
        assert_eq!(listed, [("worker", 64), ("web", 0)]);
        reaches(&application().join_postgres(server.url()).await.unwrap(), 11).await;
    });
}

/// With `REDRIVE_GOLDEN` set to a folder, it also leaves the file of a new format there.
#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_cluster_of_this_build_is_replaced_and_its_outbox_delivered() {
    let server = Server::start();
    fill(&server);
    if let Some(folder) = std::env::var_os("REDRIVE_GOLDEN").map(PathBuf::from) {
        let dump = run(Command::new(program("pg_dump")).args([
            &server.url(),
            "--schema=redrive",
            "--no-owner",
            "--no-privileges",
        ]));
        let is_noise = |line: &str| line.is_empty() || line.starts_with("--") || line.contains("restrict ");
        let lines: String =
            dump.lines().filter(|line| !is_noise(line)).map(|line| format!("{line}\n")).collect();
        std::fs::write(folder.join("cluster.sql"), lines).unwrap();
    }
    finish(&server);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_cluster_of_each_format_is_replaced_and_its_outbox_delivered() {
    for format in PINNED {
        let server = Server::start();
        let file = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("../tests/format/golden/{format}/cluster.sql"));
        run(Command::new(program("psql")).args([&server.url(), "--set=ON_ERROR_STOP=1", "--file"]).arg(file));
        finish(&server);
    }
}
