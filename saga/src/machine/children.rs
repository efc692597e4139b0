//! A run's children, and their addresses.

use redrive_core::{Address, Family};

use super::{Machine, Thread};
use crate::stored::control::Parentage;
use crate::stored::journal::ThreadId;

impl Machine {
    pub(super) fn name_child(&mut self, thread: ThreadId, id: &str) -> Option<()> {
        let thread = self.threads.get(&thread)?;
        let (saga, work) = (self.shape.node(thread.at).child_type()?, thread.work.as_ref()?);
        self.child_ids.insert((saga.to_owned(), work.child), (id.to_owned(), work.instance));
        Some(())
    }

    /// This run's child number `number` of the type `saga`, and if its id was chosen, by which node.
    fn child(&self, own: &Address, saga: &str, number: u64) -> (Address, Option<Parentage>) {
        if let Some((id, instance)) = self.child_ids.get(&(saga.to_owned(), number)) {
            let parentage = Parentage { uid: self.identity.uid, instance: *instance };
            return (Address::new(Family::Saga, saga, id), Some(parentage));
        }
        // The uid keeps it apart from the children of an earlier run or round with this id.
        let (parent, uid) = (own.id(), u128::from_be_bytes(self.identity.uid) as u64 >> 16);
        let id = format!("{}/{number}-{uid:012x}", &parent[..parent.floor_char_boundary(200)]);
        (Address::new(Family::Saga, saga, &id), None)
    }

    pub(crate) fn all_children(&self, own: &Address) -> impl Iterator<Item = (Address, Option<Parentage>)> {
        self.children
            .iter()
            .flat_map(move |(saga, count)| (1..=*count).map(move |number| self.child(own, saga, number)))
    }

    /// The children that are stuck or blocked, each with the thread that waits for it.
    pub(crate) fn troubled_children(&self, own: &Address) -> Vec<(ThreadId, Address)> {
        let in_trouble =
            |thread: &Thread| thread.work.as_ref().is_some_and(|work| work.child_trouble.is_some());
        let threads = self.threads.iter().filter(|(_, thread)| in_trouble(thread));
        threads.filter_map(|(id, thread)| Some((*id, self.child_of(own, thread)?))).collect()
    }

    /// The child that `thread` has started, if it stands at one.
    pub(crate) fn child_of(&self, own: &Address, thread: &Thread) -> Option<Address> {
        let number = thread.work.as_ref().map(|work| work.child).filter(|number| *number > 0)?;
        Some(self.child(own, self.shape.node(thread.at).child_type()?, number).0)
    }
}
