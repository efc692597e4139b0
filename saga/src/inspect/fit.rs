//! Whether a build has the code for a stored run, and can decode all that the run may yet read.

use std::sync::Arc;

use redrive_core::message::EncodedMessage;
use redrive_core::store::Reader;
use redrive_core::{Address, Error, Payload, panic};

use crate::Definition;
use crate::NodeRole;
use crate::inspect::{load_machine, replay_whole};
use crate::machine::{Machine, Mode, Obstacle, Phase};
use crate::plan::code::{Binding, Check, Code};
use crate::stored::journal::Received;
use crate::stored::shape::NodeId;

/// Says what stands between the run at `address` and `definition`, if anything does. It runs no
/// step and changes nothing. `check_message` judges the messages that the run sends at its end.
pub async fn check_fit(
    store: &dyn Reader,
    address: &Address,
    definition: Option<&Definition>,
    check_message: &(dyn Fn(&EncodedMessage) -> Result<(), Error> + Sync),
) -> Result<Option<String>, Error> {
    let undoable = definition.map(|definition| definition.plan.library.undoable()).unwrap_or_default();
    let machine = replay_whole(store, address, Arc::new(undoable)).await?.1.journal.machine;
    let mut machine = machine.ok_or_else(|| Error::not_found(address))?;
    let needs_code = machine.finished_at().is_none() || can_be_recalled(store, &machine).await?;
    let Some(definition) = definition else {
        return Ok(needs_code.then(|| Error::not_registered(address.kind()).to_string()));
    };
    let obstacle = anticipate_migration(&mut machine, definition)?;
    let fit = || {
        decodes("its input", Some(&definition.check_input), [&machine.identity.input])?;
        decodes("its data", Some(&definition.check_data), [machine.root_data()])?;
        if !needs_code {
            return Ok(());
        }
        check_nodes(&machine, &definition.plan.library.bind(&machine.shape)?)?;
        let lacks = |name: &&String| machine.mode == Mode::Forward && machine.shape.find(name).is_none();
        if let Some((required, obstacle)) =
            definition.plan.library.required.iter().find(lacks).zip(obstacle.as_ref())
        {
            return Err(format!("it would miss the required node {required:?}, since {obstacle}"));
        }
        let unread = machine.unread.in_order().map(|(_, received)| received);
        let claimed = machine.threads.values().filter_map(|thread| machine.claimed_value(thread));
        for Received { signal, value, .. } in unread.chain(claimed).filter(|_| machine.mode == Mode::Forward)
        {
            let check = definition.plan.library.signals.get(signal).map(|signal| &signal.check);
            decodes(&format!("signal {signal:?}"), check, [value])?;
        }
        let mut messages = machine.identity.on_completed.iter().chain(&machine.identity.on_compensated);
        messages
            .try_for_each(check_message)
            .map_err(|error| format!("the message that it sends at its end: {error}"))
    };
    Ok(panic::catch(fit).unwrap_or_else(|message| Err(format!("decoding it panicked: {message}"))).err())
}

/// Migrates the run if it would do so by itself at once. Returns why it never would, if so.
fn anticipate_migration(machine: &mut Machine, definition: &Definition) -> Result<Option<String>, Error> {
    let (new, required) = (&definition.plan.shape, &definition.plan.library.required);
    if *machine.shape == *new || machine.finished_at().is_some() {
        return Ok(None);
    }
    if !definition.migrates {
        return Ok(Some("it follows an older plan; migrate it, or use `migrate_at_deploy`".to_owned()));
    }
    match machine.plan_migration(new, |name| required.iter().any(|required| required == name)) {
        Ok(migration) => machine.apply_migration(0, Arc::new(new.clone()), &migration.required)?,
        Err(Obstacle::ForGood(reason)) => return Ok(Some(reason)),
        Err(Obstacle::ForNow(_) | Obstacle::NeedsPast) => {}
    }
    Ok(None)
}

/// Whether it is a completed child under a run that may yet be undone.
async fn can_be_recalled(store: &dyn Reader, child: &Machine) -> Result<bool, Error> {
    let parent_if_completed = |machine: &Machine| {
        let parent = machine.identity.parent().filter(|_| matches!(machine.mode, Mode::Completed(_)));
        parent.map(|parent| parent.address.clone())
    };
    let mut next = parent_if_completed(child);
    while let Some(address) = next {
        let parent = match load_machine(store, &address).await {
            Err(Error::NotFound { .. }) => break,
            parent => parent?,
        };
        if parent.finished_at().is_none() {
            return Ok(!parent.sealed);
        }
        next = parent_if_completed(&parent);
    }
    Ok(false)
}

fn decodes<'a>(
    what: &str,
    check: Option<&Check>,
    values: impl IntoIterator<Item = &'a Payload>,
) -> Result<(), String> {
    let Some(check) = check else { return Ok(()) };
    values.into_iter().try_for_each(check).map_err(|error| format!("{what}: {error}"))
}

/// Checks what the threads hold, and what the undos would be given.
fn check_nodes(machine: &Machine, binding: &Binding) -> Result<(), String> {
    let check = |node: NodeId, data: Option<&Payload>, outputs: &[Payload]| {
        let (name, code) = (&machine.shape.node(node).name, binding.code(node));
        let output = if matches!(code, Code::ForEach(_)) { "an item" } else { "the output" };
        decodes(&format!("the data at {name:?}"), binding.check_data(node), data)?;
        decodes(&format!("{output} of {name:?}"), code.check_result(), outputs)
    };
    for thread in machine.threads.values() {
        match &thread.phase {
            Phase::Idle => {}
            Phase::Forked(fork) => check(thread.at, machine.data(thread), &fork.items)?,
            Phase::Returned(output) => check(thread.at, machine.data(thread), output.as_slice())?,
            _ => check(thread.at, machine.data(thread), &[])?,
        }
    }
    for (thread, work) in machine.works() {
        if matches!(binding.code(thread.at), Code::Step(step) if !step.fresh_data) {
            check(thread.at, work.seen.as_ref(), &[])?;
        }
    }
    let undoing = machine.works().filter_map(|(thread, work)| Some((&work.undo.as_ref()?.of, thread.branch)));
    // A branch of a race may be undone even after a point of no return.
    let owners = machine.branches.keys().copied().map(Some).chain((!machine.sealed).then_some(None));
    let undoable = owners.flat_map(|branch| {
        machine.past_of(branch).into_iter().flat_map(|past| &past.done).map(move |done| (done, branch))
    });
    // A child is undone with no word from its parent's data.
    undoing
        .chain(undoable)
        .filter(|(done, _)| {
            binding.code(done.node).has_undo() && machine.shape.node(done.node).role != NodeRole::Child
        })
        .try_for_each(|(done, branch)| {
            check(done.node, machine.data_of(done, branch), done.output.as_slice())
        })
}
