//! Actions that this build leaves in a store of format 1, where release 1 must be able to read them.

use redrive::admin::{Action, Admin, Filter};
use redrive::store::{KeyRange, Reader, format_of};
use redrive::{Address, Codec, Family, Payload};
use redrive_testkit::FaultyStore;

use crate::fill::open_file;
use crate::golden::disk;

/// The message for `action`, from its target on, as release 1 spells it with the reason "why".
fn as_in_release_1(to: &Address, action: &[u8]) -> Vec<u8> {
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let address = [vec![to.kind().family() as u8], text(to.kind().name()), text(to.id())].concat();
    [&address[..], b"\x04", action, b"\x01\x03why", b"\0\0\0\0"].concat()
}

#[tokio::test]
async fn each_action_of_release_1_is_stored_as_release_1_stores_it() {
    let store = FaultyStore::new(open_file(&disk(1)).await);
    let (admin, reader) = (Admin::of_store(store.clone()), &store as &dyn Reader);
    let messages = admin.messages(&Filter::default(), None, 100).await.unwrap();
    let failing = messages.into_iter().find(|message| message.failures > 0).unwrap();
    let number = u8::try_from(failing.number).unwrap();
    let projection = admin.projections(&Filter::default(), None, 1).await.unwrap().remove(0).address;
    let run = |id| Address::new(Family::Saga, "checkout", id);
    let (ada, timer) = (Address::new(Family::Entity, "account", "ada"), "later".to_owned());
    let signal =
        Action::Signal { name: "note".to_owned(), payload: Payload::new(Codec::Json, 1, b"\"\"".to_vec()) };
    let actions = [
        (run("stuck"), Action::Retry, vec![0]),
        (run("stuck"), Action::Skip, vec![1]),
        (run("waiting"), Action::Cancel, vec![2]),
        (run("waiting"), Action::Pause, vec![3]),
        (run("paused"), Action::Resume, vec![4]),
        (run("waiting"), signal, b"\x05\x04note\0\x01\x02\"\"".to_vec()),
        (run("completed"), Action::Forget, vec![6]),
        (projection, Action::Rebuild, vec![7]),
        (ada.clone(), Action::Erase, vec![8]),
        (ada.clone(), Action::FireTimer(timer.clone()), b"\x09\x05later".to_vec()),
        (ada, Action::CancelTimer(timer), b"\x0a\x05later".to_vec()),
        (failing.to.clone(), Action::RetryMessage(failing.number), vec![11, number]),
        (failing.to, Action::DiscardMessage(failing.number), vec![12, number]),
    ];
    for (target, action, spelling) in actions {
        admin.act(&target, action.clone(), Some("why")).await.unwrap();
        let offset = u64::from(reader.position().await.unwrap().offset).to_be_bytes();
        let inbox = reader.next_rows(&mut KeyRange::prefix(&[1]), 100).await.unwrap();
        let stored = inbox.into_iter().find(|row| row.key.ends_with(&offset)).unwrap().value;
        // The record's version and no sender, then eight bytes of time.
        assert_eq!(stored[..2], [1, 0], "{action}");
        assert_eq!(stored[10..], as_in_release_1(&target, &spelling), "{action}");
    }
    assert_eq!(format_of(reader).await, Ok(1));
}
