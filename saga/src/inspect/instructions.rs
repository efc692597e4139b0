//! Judging an operator's instruction from the store, without carrying it out.

use redrive_core::message::{Action, Body, Instruction, StoredMessage};
use redrive_core::rows::{self, Space};
use redrive_core::store::{self, Epoch, Reader};
use redrive_core::{Address, Error, Limits, Timestamp};

use super::{load_journal, load_machine};
use crate::decide::{Decided, Decider, Setting, check_unpaused};
use crate::machine::{Journal, Machine, Stamp};

/// How many of a run's latest messages are searched for an instruction that ends its pause.
const MESSAGES_SEARCHED: usize = 256;

/// With no engine running, orders wait in the run's inbox. An action that follows a `resume` there
/// will find the run resumed.
pub(crate) async fn anticipate_resume(
    store: &dyn Reader,
    address: &Address,
    machine: &mut Machine,
) -> Result<(), Error> {
    if !machine.pause.own {
        return Ok(());
    }
    let inbox = rows::all_owned(Space::Inbox, address);
    for row in store.rows(inbox, store::Order::Descending, MESSAGES_SEARCHED).await?.items {
        let stored = StoredMessage::decode(&row.value)?;
        if let Body::Instruction(instruction) = &stored.message.body
            && let action @ (Action::Pause | Action::Resume) = instruction.action.plain()
        {
            machine.pause.own = *action == Action::Pause;
            break;
        }
    }
    Ok(())
}

/// Fails as the run at `address` would if it were given `instruction` now. It changes nothing.
pub async fn check_instruction(
    store: &dyn Reader,
    address: &Address,
    instruction: Instruction,
) -> Result<(), Error> {
    let Journal { shapes, machine, .. } = load_journal(store, address).await?;
    let mut machine = machine.ok_or_else(|| Error::not_found(address))?;
    anticipate_resume(store, address, &mut machine).await?;
    let stamp = Stamp { time: Timestamp::default(), writer: Epoch::VISITOR };
    Decider {
        machine: &mut machine,
        address,
        // With no build to ask, the newest shape is the best guess.
        next_shape: shapes.last_key_value().map(|(number, shape)| (*number, shape)),
        definition: None,
        stamp,
        sent: stamp.time,
        limits: &Limits::widest(),
        random: &|| 0,
        setting: Setting::Alone,
        decided: Decided::default(),
    }
    .obey(instruction)
}

/// Fails if `action` would be held up by a pause that the run's own answer could not name. The
/// host fires a timer without asking the run, and a child gets a retry or a skip only later.
pub async fn check_pauses(store: &dyn Reader, address: &Address, action: &Action) -> Result<(), Error> {
    match action {
        Action::FireTimer(_) => {
            let mut machine = load_machine(store, address).await?;
            anticipate_resume(store, address, &mut machine).await?;
            check_unpaused(&machine, address)
        }
        Action::Retry | Action::Skip => {
            let mut children = load_machine(store, address).await?.troubled_children(address);
            while let Some((_, child)) = children.pop() {
                let mut machine = load_machine(store, &child).await?;
                anticipate_resume(store, &child, &mut machine).await?;
                // A pause that it only shares is the parent's to name, and may have just ended.
                if machine.pause.own {
                    check_unpaused(&machine, &child)?;
                }
                children.extend(machine.troubled_children(&child));
            }
            Ok(())
        }
        _ => Ok(()),
    }
}
