//! Beginning a rewind, and telling what it will undo and repeat.

use redrive_core::Error;

use super::changes_between;
use crate::Repaired;
use crate::decide::Decider;
use crate::machine::How;
use crate::plan::code::Code;
use crate::stored::journal::Entry;
use crate::stored::repair::{Rewind, RewindOrder};
use crate::stored::shape::NodeId;

fn add_once(names: &mut Vec<String>, name: &str) {
    if !names.iter().any(|known| known == name) {
        names.push(name.to_owned());
    }
}

impl Decider<'_> {
    pub(super) fn rewind(
        &mut self,
        order: RewindOrder,
        may_repeat: bool,
        ordered: Entry,
    ) -> Result<Repaired, Error> {
        let RewindOrder {
            mut rewind,
            uid,
            generation,
            amendment,
            irreversible_children,
            has_outside_changes,
        } = order;
        let unamended = rewind.data.clone();
        self.check_root("rewind")?;
        let machine = &*self.machine;
        if (uid, generation) != (machine.identity.uid, machine.generation) {
            let reason = "it has restarted, migrated or been rewound since its history was read; try again";
            return Err(Error::conflict(self.address, 0, reason));
        }
        if let Some(obstacle) = machine.rewind_obstacle(&rewind) {
            return self.refuse(format!("it cannot go back there, since {obstacle}"));
        }
        let mut repaired = self.effects_of(&rewind, &irreversible_children);
        match self.library().map(|library| library.bind(&machine.shape)) {
            Some(Ok(_)) => {}
            Some(Err(lack)) => {
                return self.refuse(format!("this build cannot run it, so migrate it first: {lack}"));
            }
            None => repaired.unchecked.push(
                "whether the application has the code for its plan, and whether a step is `at_most_once`"
                    .to_owned(),
            ),
        }
        if !repaired.repeats.is_empty() && !may_repeat {
            return self.refuse(format!(
                "{:?} may have taken effect, and would run again though it has no undo or may run only once; \
                 allow repeats (`--allow-repeats`), or rewind to a later node",
                repaired.repeats
            ));
        }
        if let Some(amendment) = amendment {
            rewind.data = self.amended(&rewind.data, &amendment, &mut repaired)?;
        } else if let Some(definition) = self.definition {
            let misfit = "the data as it was there does not fit this build's type".to_owned();
            self.checked(misfit, || (definition.check_data)(&rewind.data))?;
        }
        // What steps did to the data they do again. Nothing brings back a signal, a request or an amendment.
        let lost = changes_between(machine.root_data(), &unamended);
        if has_outside_changes && !lost.is_empty() {
            repaired.notes.push(format!(
                "what signals, requests or amendments have done to its data since is lost, as it goes back: {}",
                lost.join(", ")
            ));
        }
        self.record(ordered);
        self.record(Entry::Rewinding(Box::new(rewind)));
        Ok(repaired)
    }

    fn effects_of(&self, rewind: &Rewind, irreversible_children: &[String]) -> Repaired {
        let machine = &*self.machine;
        let run_past = machine.past.iter();
        // Each node that came after the target and may have taken effect, with how it has been unwound.
        let in_doubt =
            machine.works().filter(|(_, work)| work.flight.is_some() || work.unknown || work.undo.is_some());
        let in_races = machine.branches.keys().filter_map(|branch| machine.past_of(Some(*branch)));
        let done = in_races.flat_map(|past| past.done.iter().rev());
        let done = done.chain(
            run_past
                .clone()
                .flat_map(|past| past.done.iter().rev())
                .take_while(|done| done.number >= rewind.kept),
        );
        let to_unwind =
            in_doubt.map(|(thread, _)| thread.at).chain(done.map(|done| done.node)).map(|node| (node, None));
        let unwound = run_past.flat_map(|past| &past.unwound).filter(|step| step.number >= rewind.kept);
        let unwound = unwound.filter_map(|step| Some((step.done.as_ref()?.node, Some(step.how))));
        let bygones = machine.past.iter().flat_map(|past| &past.bygones);
        let bygones = bygones.filter(|bygone| bygone.arrival >= rewind.arrival);
        let bygones =
            bygones.filter_map(|bygone| Some((machine.shape.find(&bygone.name)?, Some(bygone.how))));

        let mut repaired = Repaired::default();
        for (node, how) in to_unwind.chain(unwound).chain(bygones) {
            let (has_undo, at_most_once) = self.nature_of(node);
            let node = machine.shape.node(node);
            if has_undo && how.is_none() {
                add_once(&mut repaired.undoes, &node.name);
            }
            let stands = how.map_or(!has_undo, |how| how != How::Undone || self.has_left_some_of(&node.name));
            let has_irreversible_part =
                node.child_type().is_some_and(|saga| irreversible_children.iter().any(|name| name == saga));
            if stands || at_most_once || has_irreversible_part {
                add_once(&mut repaired.repeats, &node.name);
            }
        }
        repaired
    }

    /// Whether an undo of the node called `name`, or of a step of its child, has been left out.
    fn has_left_some_of(&self, name: &str) -> bool {
        let mut rests = self.machine.not_undone.iter().filter_map(|step| step.strip_prefix(name));
        rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether the node has an undo, and whether it may run only once, as far as can be told.
    fn nature_of(&self, node: NodeId) -> (bool, bool) {
        let node = self.machine.shape.node(node);
        match self.library().and_then(|library| library.nodes.get(&node.name)).map(|declared| &declared.code)
        {
            Some(code) => (code.has_undo(), matches!(code, Code::Step(step) if step.at_most_once)),
            None => (node.has_undo, false),
        }
    }
}
