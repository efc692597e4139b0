//! A plan's names and structure, without its code. Each run follows the shape that it began with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use redrive_core::rows::{self, Space};
use redrive_core::store::{KeyRange, KeyReader, Reader, RowChange, StoreError};
use redrive_core::{Kind, wire};
use serde::{Deserialize, Serialize};

/// An index into [`Shape::nodes`].
pub(crate) type NodeId = u32;

/// What a node of a plan does: the builder method that made it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[allow(missing_docs, reason = "each is documented at its method of `Plan`")]
pub enum Role {
    Step,
    Ask,
    Child,
    Sleep,
    Wait,
    WaitUntil,
    Choose,
    /// One arm of a `when` or a `choose`.
    When,
    /// The last arm of a `when` or a `choose`.
    Otherwise,
    Set,
    Ensure,
    PointOfNoReturn,
    RestartIf,
    Repeat,
    Parallel,
    /// One branch of a `parallel`.
    Branch,
    ForEach,
}

/// The name of the builder method.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Step => "step",
            Self::Ask => "ask",
            Self::Child => "child",
            Self::Sleep => "sleep",
            Self::Wait => "wait",
            Self::WaitUntil => "wait_until",
            Self::Choose => "choose",
            Self::When => "when",
            Self::Otherwise => "otherwise",
            Self::Set => "set",
            Self::Ensure => "ensure",
            Self::PointOfNoReturn => "point_of_no_return",
            Self::RestartIf => "restart_if",
            Self::Repeat => "repeat",
            Self::Parallel => "parallel",
            Self::Branch => "branch",
            Self::ForEach => "for_each",
        })
    }
}

/// The six nodes that the machine knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Step,
    Call,
    Wait,
    Choose,
    Loop,
    Fork,
}

impl Role {
    /// Whether it is a step or a call, and so has attempts and can be undone.
    pub(crate) fn works(self) -> bool {
        matches!(self.class(), Some(Class::Step | Class::Call))
    }

    /// False for nodes that are structure alone, which a run can follow under any build.
    pub(crate) fn has_code(self) -> bool {
        !matches!(
            self,
            Self::Choose | Self::Otherwise | Self::Parallel | Self::Branch | Self::PointOfNoReturn
        )
    }

    /// `None` for an arm, which is a part of its parent and never a place where a thread stands.
    pub(crate) fn class(self) -> Option<Class> {
        Some(match self {
            Self::Step => Class::Step,
            Self::Ask | Self::Child => Class::Call,
            Self::Sleep | Self::Wait | Self::WaitUntil => Class::Wait,
            Self::Choose | Self::Set | Self::Ensure | Self::PointOfNoReturn | Self::RestartIf => {
                Class::Choose
            }
            Self::Repeat => Class::Loop,
            Self::Parallel | Self::ForEach => Class::Fork,
            Self::When | Self::Otherwise | Self::Branch => return None,
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) parent: Option<NodeId>,
    /// The first node after this one's descendants.
    pub(crate) end: NodeId,
    pub(crate) has_undo: bool,
    /// The signal that it waits for, or the type that it calls.
    pub(crate) subject: Option<String>,
}

impl Node {
    /// The name of the saga that it runs as a child.
    pub(crate) fn child_type(&self) -> Option<&str> {
        self.subject.as_deref().filter(|_| self.role == Role::Child)?.strip_prefix("saga ")
    }
}

/// The nodes of a plan, each before its descendants, and the signals that it folds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub(crate) nodes: Vec<Node>,
    pub(crate) handlers: Vec<String>,
}

/// The stored shapes of one saga type, by number.
pub(crate) type Shapes = BTreeMap<u32, Arc<Shape>>;

/// A shape, and whether it is known that no unfinished run follows it.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredShape {
    pub(crate) shape: Arc<Shape>,
    pub(crate) unused: bool,
}

impl Shape {
    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub(crate) fn children(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        let within = move |child: &NodeId| *child < self.node(id).end;
        std::iter::successors(Some(id + 1).filter(within), move |child| {
            Some(self.node(*child).end).filter(within)
        })
    }

    /// The signals that it waits for or folds.
    pub(crate) fn signals(&self) -> BTreeSet<&String> {
        let waits = self.nodes.iter().filter(|node| node.role == Role::Wait);
        waits.filter_map(|node| node.subject.as_ref()).chain(&self.handlers).collect()
    }

    /// The node that follows `id` under the same parent.
    pub(crate) fn sibling(&self, id: NodeId) -> Option<NodeId> {
        let node = self.node(id);
        Some(node.end).filter(|next| {
            *next < node.parent.map_or(self.nodes.len() as NodeId, |parent| self.node(parent).end)
        })
    }

    pub(crate) fn ancestors(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let parent = |node: &Node| node.parent.map(|parent| self.node(parent));
        std::iter::successors(parent(self.node(id)), move |node| parent(node))
    }

    /// The `for_each` whose item is the data at `id`.
    pub(crate) fn scope(&self, id: NodeId) -> Option<&str> {
        self.ancestors(id).find(|node| node.role == Role::ForEach).map(|node| node.name.as_str())
    }

    /// Whether the nodes form a tree with arms only where arms go, so that every index in it is
    /// safe to follow.
    fn is_sound(&self) -> bool {
        let mut open: Vec<NodeId> = Vec::new();
        let sound = (0..).zip(&self.nodes).all(|(id, node)| {
            while open.pop_if(|parent| self.node(*parent).end <= id).is_some() {}
            let parent = open.last().map(|parent| self.node(*parent));
            let fits = match parent.map(|parent| parent.role) {
                Some(Role::Choose) => matches!(node.role, Role::When | Role::Otherwise),
                Some(Role::Parallel) => node.role == Role::Branch,
                None | Some(Role::When | Role::Otherwise | Role::Branch | Role::Repeat | Role::ForEach) => {
                    node.role.class().is_some()
                }
                Some(_) => false,
            };
            let nested = node.parent == open.last().copied()
                && id < node.end
                && node.end <= parent.map_or(self.nodes.len() as NodeId, |parent| parent.end);
            open.push(id);
            fits && nested
        });
        sound && !self.nodes.is_empty()
    }
}

impl StoredShape {
    pub(crate) fn save(&self, kind: &Kind, number: u32) -> RowChange {
        RowChange::Put(
            rows::key(Space::Shape).text(kind.name()).number(number.into()).into(),
            wire::encode(self),
        )
    }

    /// The shapes of the type called `name`, or of every type, by its name.
    pub(crate) async fn load(
        store: &dyn Reader,
        name: Option<&str>,
    ) -> Result<BTreeMap<String, BTreeMap<u32, Self>>, StoreError> {
        let prefix = name.into_iter().fold(rows::key(Space::Shape), |key, name| key.text(name));
        let (mut range, mut shapes) = (KeyRange::prefix(&prefix), BTreeMap::<_, BTreeMap<_, _>>::new());
        while !range.is_empty() {
            for row in store.next_rows(&mut range, 256).await? {
                if row.key == *redrive_core::store::marker_key() {
                    continue;
                }
                let mut key = KeyReader::new(&row.key[1..]);
                let (name, number) = (key.text()?, key.number()? as u32);
                let stored: Self = wire::decode(&row.value, "a plan's shape")?;
                if !stored.shape.is_sound() {
                    return Err(StoreError::damaged(format!(
                        "shape {number} of saga {name:?} is not a plan"
                    )));
                }
                shapes.entry(name).or_default().insert(number, stored);
            }
        }
        Ok(shapes)
    }
}
