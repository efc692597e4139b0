//! Judging an operator's order from the store, without carrying it out.

use redrive_core::message::{Action, Order};
use redrive_core::store::{Epoch, Reader};
use redrive_core::{Address, Error, Limits, Timestamp};

use super::{load_journal, load_machine};
use crate::decide::{Decided, Decider, check_unpaused};
use crate::machine::{Journal, Stamp};

/// Fails as the run at `address` would if it were given `order` now. It changes nothing.
pub async fn check_order(store: &dyn Reader, address: &Address, order: Order) -> Result<(), Error> {
    let Journal { shapes, machine } = load_journal(store, address).await?;
    let stamp = Stamp { time: Timestamp::default(), writer: Epoch::VISITOR };
    Decider {
        machine: &mut *machine.ok_or_else(|| Error::not_found(address))?,
        address,
        // With no build to ask, the newest shape is the best guess.
        next_shape: shapes.values().last().map(|shape| &**shape),
        stamp,
        sent: stamp.time,
        limits: &Limits::widest(),
        random: &|| 0,
        decided: Decided::default(),
    }
    .obey(order)
}

/// Fails if `action` would be held up by a pause that the run's own answer could not name. The
/// host fires a timer without asking the run, and a child gets a retry or a skip only later.
pub async fn check_pauses(store: &dyn Reader, address: &Address, action: &Action) -> Result<(), Error> {
    match action {
        Action::FireTimer(_) => check_unpaused(&*load_machine(store, address).await?, address),
        Action::Retry | Action::Skip => {
            let mut children = load_machine(store, address).await?.troubled_children(address);
            while let Some((_, child)) = children.pop() {
                let machine = load_machine(store, &child).await?;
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
