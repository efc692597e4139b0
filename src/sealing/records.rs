//! Which part of each record is sealed. What the engine needs in order to list, wake and retry stays plain.

use redrive_core::host::HeadNote;
use redrive_core::message::{Answer, Body, EncodedMessage, Remembered, StoredMessage, Timer, Trouble};
use redrive_core::rows::{self, Space};
use redrive_core::sealed::{self, PLACEHOLDER};
use redrive_core::snapshot::Snapshot;
use redrive_core::store::{EventData, Marks, RowChange, StoreError, Write};
use redrive_core::{Bookmark, panic, wire};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Sealer;
use crate::{Address, Codec, Family, Headers, Payload};

/// The sealer, for the values of one owner.
pub(super) struct Lock<'a>(pub(super) &'a dyn Sealer, pub(super) &'a Address);

fn is_sealed(value: &Payload) -> bool {
    value.codec() == Codec::Sealed
}

impl Lock<'_> {
    pub(super) fn seal_bytes(&self, plain: &[u8]) -> Result<Vec<u8>, StoreError> {
        let Self(sealer, owner) = self;
        let made = panic::catch(|| sealer.seal(owner, plain).map_err(|cause| cause.to_string()));
        match made.map_err(|message| format!("it panicked: {message}")).flatten() {
            Ok((key_id, ciphertext)) => Ok(sealed::wrap(&key_id, &ciphertext)),
            Err(cause) => Err(StoreError::Rejected {
                reason: format!("the sealer failed on a value of {owner}: {cause}"),
            }),
        }
    }

    /// `None` if they are not sealed, or cannot be opened.
    pub(super) fn open_bytes(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        let (Self(sealer, owner), (key_id, ciphertext)) = (self, sealed::unwrap(bytes)?);
        let opened =
            panic::catch(|| sealer.open(owner, key_id, ciphertext).map_err(|cause| cause.to_string()));
        opened
            .flatten()
            .inspect_err(|cause| tracing::debug!(%owner, key_id, cause, "a value stays sealed"))
            .ok()
    }

    fn seal(&self, part: &impl Serialize) -> Result<Payload, StoreError> {
        Ok(Payload::new(Codec::Sealed, 1, self.seal_bytes(&wire::encode(part))?))
    }

    fn open<T: DeserializeOwned>(&self, value: &Payload) -> Option<T> {
        let plain = self.open_bytes(Some(value).filter(|value| is_sealed(value))?.bytes())?;
        wire::decode(&plain, "a sealed value").ok()
    }

    fn seal_event(&self, event: &mut EventData) -> Result<(), StoreError> {
        event.payload = self.seal(&(&event.payload, std::mem::take(&mut event.metadata)))?;
        Ok(())
    }

    pub(super) fn open_event(&self, event: &mut EventData) {
        if let Some(opened) = self.open(&event.payload) {
            (event.payload, event.metadata) = opened;
        }
    }

    /// Only the head of what needs attention holds an error's text.
    fn seal_note(&self, bytes: &mut Vec<u8>) -> Result<(), StoreError> {
        let (mut note, _) = HeadNote::with_sealed_detail(bytes)?;
        let redacted = match self.1.kind().family() {
            _ if note.detail.is_empty() => return Ok(()),
            family @ (Family::Saga | Family::Signal) => redrive_saga::redacted_detail(family, &note.detail)?,
            Family::Projection => {
                let mut bookmark = Bookmark::of(&note)?;
                bookmark.progress.error = Some(PLACEHOLDER.to_owned());
                wire::encode_v2(&bookmark)
            }
            _ => return Ok(()),
        };
        let sealed = self.seal(&std::mem::replace(&mut note.detail, redacted))?;
        *bytes = note.encode_with(sealed);
        Ok(())
    }

    pub(super) fn open_note(&self, bytes: &mut Vec<u8>) {
        if let Ok((note, Some(sealed))) = HeadNote::with_sealed_detail(bytes)
            && let Some(detail) = self.open(&sealed)
        {
            *bytes = HeadNote { detail, ..note }.encode();
        }
    }
}

fn take_error(trouble: &mut Option<Trouble>) -> Option<String> {
    trouble.as_mut().map(|trouble| std::mem::replace(&mut trouble.error, PLACEHOLDER.to_owned()))
}

/// An engine that had no key may since have noted a failure of its own, which stands.
fn put_error_back(trouble: &mut Option<Trouble>, error: Option<String>) {
    if let Some((trouble, error)) = trouble.as_mut().filter(|trouble| trouble.error == PLACEHOLDER).zip(error)
    {
        trouble.error = error;
    }
}

/// Seals the body and the headers of `message`, with the text of its last failure.
pub(crate) fn seal_message(
    sealer: &dyn Sealer,
    message: &mut EncodedMessage,
    headers: Headers,
    error: Option<String>,
) -> Result<(), StoreError> {
    message.body = Body::Sealed(Lock(sealer, &message.to).seal(&(&message.body, headers, error))?);
    Ok(())
}

/// The spaces whose rows hold the application's values.
const SPACES: [Space; 6] =
    [Space::Inbox, Space::Timer, Space::Snapshot, Space::Once, Space::View, Space::Heartbeat];

/// The space and the owner of a row that may hold a value. A throttle is only told of permits.
fn place_of(key: &[u8]) -> Option<(Space, Address)> {
    let space = SPACES.into_iter().find(|space| key.first() == Some(&(*space as u8)))?;
    Some((space, rows::owner_of(key).ok()?.0)).filter(|(_, owner)| owner.kind().family() != Family::Throttle)
}

fn seal_row(sealer: &dyn Sealer, key: &[u8], row: &mut Vec<u8>) -> Result<(), StoreError> {
    let Some((space, owner)) = place_of(key) else { return Ok(()) };
    let lock = Lock(sealer, &owner);
    *row = match space {
        Space::Inbox => match StoredMessage::decode(row)? {
            StoredMessage { message: EncodedMessage { body: Body::Sealed(_), .. }, .. } => return Ok(()),
            mut stored => {
                let (headers, error) = (std::mem::take(&mut stored.headers), take_error(&mut stored.trouble));
                seal_message(sealer, &mut stored.message, headers, error)?;
                stored.encode()
            }
        },
        Space::Timer => match wire::decode(row, "a timer")? {
            Timer { payload: None, trouble: None, .. } => return Ok(()),
            Timer { payload: Some(payload), .. } if is_sealed(&payload) => return Ok(()),
            mut timer => {
                timer.payload = Some(lock.seal(&(&timer.payload, take_error(&mut timer.trouble)))?);
                wire::encode(&timer)
            }
        },
        Space::Snapshot => {
            let snapshot: Snapshot = wire::decode(row, "a snapshot")?;
            wire::encode(&Snapshot { state: lock.seal(&snapshot.state)?, ..snapshot })
        }
        Space::Once => match Remembered::decode(row)? {
            Remembered { answer: Answer::Done, .. } => return Ok(()),
            Remembered { time, answer } => {
                Remembered { time, answer: Answer::Reply(lock.seal(&answer)?) }.encode()
            }
        },
        _ => lock.seal_bytes(row)?,
    };
    Ok(())
}

/// The row as it was before it was sealed. `None` if it never was, or cannot be opened.
pub(super) fn open_row(sealer: &dyn Sealer, key: &[u8], row: &[u8]) -> Option<Vec<u8>> {
    let (space, owner) = place_of(key)?;
    let lock = Lock(sealer, &owner);
    Some(match space {
        Space::Inbox => {
            let mut stored = StoredMessage::decode(row).ok()?;
            let Body::Sealed(sealed) = &stored.message.body else { return None };
            let (body, headers, error) = lock.open(sealed)?;
            (stored.message.body, stored.headers) = (body, headers);
            put_error_back(&mut stored.trouble, error);
            stored.encode()
        }
        Space::Timer => {
            let mut timer: Timer = wire::decode(row, "a timer").ok()?;
            let (payload, error) = lock.open(timer.payload.as_ref()?)?;
            timer.payload = payload;
            put_error_back(&mut timer.trouble, error);
            wire::encode(&timer)
        }
        Space::Snapshot => {
            let snapshot: Snapshot = wire::decode(row, "a snapshot").ok()?;
            wire::encode(&Snapshot { state: lock.open(&snapshot.state)?, ..snapshot })
        }
        Space::Once => {
            let Remembered { time, answer: Answer::Reply(sealed) } = Remembered::decode(row).ok()? else {
                return None;
            };
            Remembered { time, answer: lock.open(&sealed)? }.encode()
        }
        _ => lock.open_bytes(row)?,
    })
}

pub(super) fn seal_write(sealer: &dyn Sealer, write: &mut Write) -> Result<(), StoreError> {
    if let Some(stream) = &mut write.stream {
        let lock = Lock(sealer, &stream.address);
        stream.events.iter_mut().try_for_each(|event| lock.seal_event(event))?;
        if stream.marks.contains(Marks::ATTENTION) {
            lock.seal_note(&mut stream.note)?;
        }
    }
    write.rows.iter_mut().try_for_each(|change| match change {
        RowChange::Put(key, row) | RowChange::Append(key, row) => seal_row(sealer, key, row),
        RowChange::Delete(_) | RowChange::DeleteRange(_) => Ok(()),
    })
}
