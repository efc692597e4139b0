//! Trying a repair on a copy of its run.

use redrive_core::host::Node;
use redrive_core::message::{Action, Instruction};
use redrive_core::store::{Epoch, Reader};
use redrive_core::{Address, Error, Limits, Timestamp, wire};

use crate::decide::{Decided, Decider, Setting};
use crate::inspect::instructions::anticipate_resume;
use crate::inspect::replay_whole;
use crate::machine::{Journal, Stamp, Undoable};
use crate::stored::repair::Order;
use crate::{RepairStatus, Repaired, Sagas};

/// What `instruction` would do to the run now, which it leaves as it is. With a `node`, the application's
/// code has its say.
pub async fn rehearse(
    store: &dyn Reader,
    node: Option<&Node>,
    address: &Address,
    instruction: &Instruction,
) -> Result<Repaired, Error> {
    let Action::Repair(_, order) = &instruction.action else {
        return Err(Error::invalid(format!("repair `{}`", instruction.action), "it is a plain action"));
    };
    let sagas = node.map(|node| node.factory::<Sagas>(address.kind())).transpose()?;
    let current = sagas.and_then(|sagas| sagas.current(address.kind().name()));
    let Journal { shapes, machine, .. } = replay_whole(store, address, Undoable::default()).await?.1.journal;
    let mut machine = machine.ok_or_else(|| Error::not_found(address))?;
    anticipate_resume(store, address, &mut machine).await?;
    let next_shape = match &current {
        Some((_, number)) => shapes.get_key_value(number),
        None => shapes.last_key_value(),
    };
    let stamp = Stamp { time: Timestamp::default(), writer: Epoch::VISITOR };
    let mut decider = Decider {
        machine: &mut machine,
        address,
        next_shape: next_shape.map(|(number, shape)| (*number, shape)),
        definition: current.as_ref().map(|(definition, _)| &**definition),
        stamp,
        sent: stamp.time,
        limits: &node.map_or_else(Limits::widest, |node| *node.limits()),
        random: &|| 0,
        setting: Setting::Alone,
        decided: Decided::default(),
    };
    let mut order: Order = wire::decode(order, "a repair")?;
    if let Some(sagas) = sagas {
        order = order.knowing(&sagas.shared.once_only);
    }
    let mut repaired = decider.repair(order, instruction)?;
    if repaired.status == RepairStatus::Done {
        repaired.status = RepairStatus::DryRun;
    }
    Ok(repaired)
}
