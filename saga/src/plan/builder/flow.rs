//! Choices, loops and forks.

use redrive_core::{Format, Limit, Payload, Storable};

use super::Plan;
use super::erase::Late;
use crate::plan::code::{Code, ForEachCode, Look};
use crate::stored::shape::NodeId;
use crate::{NodeRole, Saga};

impl<S: Saga, D: Storable> Plan<S, D> {
    fn add_test(
        &mut self,
        name: &str,
        role: NodeRole,
        condition: impl Fn(&D) -> bool + Send + Sync + 'static,
    ) -> NodeId {
        let condition = self.data.look(condition);
        self.add(name, role, Code::Condition(condition))
    }

    fn forbid_in_fork(&mut self, name: &str) {
        if self.draft.is_inside(&[NodeRole::Parallel, NodeRole::ForEach, NodeRole::Race]) {
            self.draft
                .fail(name, "it concerns the whole run; move it out of the `race`, `parallel` or `for_each`");
        }
    }

    /// Runs `body` if `condition` holds. Chain more arms for an "else".
    pub fn when(
        &mut self,
        name: &str,
        condition: impl Fn(&D) -> bool + Send + Sync + 'static,
        body: impl FnOnce(&mut Self),
    ) -> ChoiceBuilder<'_, S, D> {
        self.choose(name).when(name, condition, body)
    }

    /// Runs the first of its arms whose condition holds, if any. The choice is recorded.
    pub fn choose(&mut self, name: &str) -> ChoiceBuilder<'_, S, D> {
        let node = self.draft.add(name, NodeRole::Choose);
        ChoiceBuilder { plan: self, node }
    }

    /// Runs `body` again and again while `condition` holds. It is checked before each turn.
    pub fn repeat(
        &mut self,
        name: &str,
        condition: impl Fn(&D) -> bool + Send + Sync + 'static,
        body: impl FnOnce(&mut Self),
    ) {
        let node = self.add_test(name, NodeRole::Repeat, condition);
        self.nest(node, self.data.clone(), body);
    }

    /// Runs its branches at once, on the same data, and goes on when all have ended. A failure in
    /// one stops the others from starting anything more.
    pub fn parallel(&mut self, name: &str) -> ParallelBuilder<'_, S, D> {
        let node = self.draft.add(name, NodeRole::Parallel);
        ParallelBuilder { plan: self, node }
    }

    /// Runs `body` for each of `items`, 16 at a time unless told otherwise. The list is recorded
    /// once, and inside `body` the item is the data.
    pub fn for_each<Item: Storable>(
        &mut self,
        name: &str,
        items: impl Fn(&D) -> Vec<Item> + Send + Sync + 'static,
        body: impl FnOnce(&mut Plan<S, Item>),
    ) -> ForEachBuilder<'_, S, D, Item> {
        let (data, item, label) = (self.data.clone(), Late::unset(), format!("`for_each` {name:?}"));
        let format = item.clone();
        let items: Look<Vec<Payload>> = Box::new(move |stored, limits| {
            let items = items(&data.read(stored)?);
            limits.check(Limit::Items, items.len(), &label)?;
            items.iter().map(|item| format.write(item, limits)).collect()
        });
        let code = ForEachCode { items, check_item: item.check(), concurrency: 16, keep: None };
        let node = self.add(name, NodeRole::ForEach, Code::ForEach(code));
        self.nest(node, item.clone(), body);
        ForEachBuilder { plan: self, node, item }
    }

    /// Changes the data.
    pub fn set(&mut self, name: &str, change: impl Fn(&mut D) + Send + Sync + 'static) {
        let change = self.data.fold(move |data, _: &[Payload]| {
            change(data);
            Ok(())
        });
        self.add(name, NodeRole::Set, Code::Set(change));
    }

    /// Fails unless `condition` holds.
    pub fn ensure(&mut self, name: &str, condition: impl Fn(&D) -> bool + Send + Sync + 'static) {
        self.add_test(name, NodeRole::Ensure, condition);
    }

    /// From here on nothing is undone: a failure leaves the run stuck, `cancel` is refused, and
    /// the run's deadline no longer counts. Not allowed in a fork or in a child.
    pub fn point_of_no_return(&mut self, name: &str) {
        self.forbid_in_fork(name);
        self.draft.add(name, NodeRole::PointOfNoReturn);
    }

    /// If `condition` holds, begins again at the top of the current build's plan, with the same
    /// data and unread signals, and nothing to undo. The history so far and its children are
    /// removed, which keeps a run that lasts years small. Not allowed in a fork or in a child.
    pub fn restart_if(&mut self, name: &str, condition: impl Fn(&D) -> bool + Send + Sync + 'static) {
        self.forbid_in_fork(name);
        self.add_test(name, NodeRole::RestartIf, condition);
    }
}

/// The arms of a [`choose`](Plan::choose) or a [`when`](Plan::when).
pub struct ChoiceBuilder<'p, S: Saga, D> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
}

impl<S: Saga, D: Storable> ChoiceBuilder<'_, S, D> {
    /// Runs `body` if `condition` holds and no earlier arm's did. The name is unique in the plan.
    pub fn when(
        self,
        name: &str,
        condition: impl Fn(&D) -> bool + Send + Sync + 'static,
        body: impl FnOnce(&mut Plan<S, D>),
    ) -> Self {
        let arm = self.plan.draft.add_arm(self.node, name, NodeRole::When);
        self.plan.give_code(arm, Code::Condition(self.plan.data.look(condition)));
        self.plan.nest(arm, self.plan.data.clone(), body);
        self
    }

    /// Runs `body` if no arm's condition holds.
    pub fn otherwise(self, body: impl FnOnce(&mut Plan<S, D>)) {
        let arm = self.plan.draft.add_arm(self.node, "otherwise", NodeRole::Otherwise);
        self.plan.nest(arm, self.plan.data.clone(), body);
    }
}

/// The branches of a [`parallel`](Plan::parallel).
pub struct ParallelBuilder<'p, S: Saga, D> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
}

impl<S: Saga, D: Storable> ParallelBuilder<'_, S, D> {
    /// Adds a branch.
    pub fn branch(self, body: impl FnOnce(&mut Plan<S, D>)) -> Self {
        let arm = self.plan.draft.add_arm(self.node, "branch", NodeRole::Branch);
        self.plan.nest(arm, self.plan.data.clone(), body);
        self
    }
}

/// The options of a [`for_each`](Plan::for_each).
pub struct ForEachBuilder<'p, S: Saga, D, Item> {
    plan: &'p mut Plan<S, D>,
    node: NodeId,
    item: Late<Item>,
}

impl<S: Saga, D: Storable, Item: Storable> ForEachBuilder<'_, S, D, Item> {
    fn with(self, change: impl FnOnce(&mut ForEachCode)) -> Self {
        if let Code::ForEach(code) = self.plan.draft.code(self.node) {
            change(code);
        }
        self
    }

    /// How many items are in progress at once, from 1 to 1,024. A run keeps the number that its
    /// `for_each` began with.
    pub fn concurrency(self, count: usize) -> Self {
        if !(1..=1024).contains(&count) {
            self.plan.draft.fail_at(self.node, "give a `concurrency` from 1 to 1,024");
        }
        self.with(|code| code.concurrency = count)
    }

    /// Folds the items, as their bodies left them and in their first order, into the data.
    pub fn keep(self, keep: impl Fn(&mut D, Vec<Item>) + Send + Sync + 'static) -> Self {
        let item = self.item.clone();
        let keep = self.plan.data.fold(move |data, items: &[Payload]| {
            keep(data, items.iter().map(|stored| item.read(stored)).collect::<Result<_, _>>()?);
            Ok(())
        });
        self.with(|code| code.keep = Some(keep))
    }

    /// How items are stored.
    pub fn item_format(self, format: Format<Item>) -> Self {
        self.item.set(format);
        self
    }
}

redrive_core::opaque_debug!(
    ChoiceBuilder<'p, S: Saga, D>,
    ParallelBuilder<'p, S: Saga, D>,
    ForEachBuilder<'p, S: Saga, D, Item>
);
