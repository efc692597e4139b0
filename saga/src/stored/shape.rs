//! A plan's names and structure, without its code. Each run follows the shape that it began with.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use redrive_core::rows::{self, Space};
use redrive_core::scan::Scan;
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
pub enum NodeRole {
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
    /// One branch of a `parallel` or a `race`.
    Branch,
    ForEach,
    Race,
}

/// The name of the builder method.
impl fmt::Display for NodeRole {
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
            Self::Race => "race",
        })
    }
}

impl NodeRole {
    /// Whether it is a step or a call, and so has attempts and can be undone.
    pub(crate) fn works(self) -> bool {
        matches!(self, Self::Step | Self::Ask | Self::Child)
    }

    /// False for nodes that are structure alone, which a run can follow under any build.
    pub(crate) fn has_code(self) -> bool {
        !matches!(
            self,
            Self::Choose | Self::Otherwise | Self::Parallel | Self::Branch | Self::PointOfNoReturn
        )
    }

    pub(crate) fn is_fork(self) -> bool {
        matches!(self, Self::Parallel | Self::ForEach | Self::Race)
    }

    /// An arm is a part of its parent, and never a place where a thread stands.
    pub(crate) fn is_arm(self) -> bool {
        matches!(self, Self::When | Self::Otherwise | Self::Branch)
    }
}

/// What a node waits for or calls.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Subject {
    Signal(String),
    /// The family and the name of the type that is asked, in words.
    Asked(String),
    /// The name of the saga that runs as a child.
    Child(String),
}

const CHILD_PREFIX: &str = "saga ";

/// As it is stored, and shown to operators.
impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Signal(text) | Self::Asked(text) => f.write_str(text),
            Self::Child(saga) => write!(f, "{CHILD_PREFIX}{saga}"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "StoredNode", into = "StoredNode")]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) role: NodeRole,
    pub(crate) parent: Option<NodeId>,
    /// The first node after this one's descendants.
    pub(crate) end: NodeId,
    pub(crate) has_undo: bool,
    pub(crate) subject: Option<Subject>,
}

impl Node {
    /// The name of the saga that it runs as a child.
    pub(crate) fn child_type(&self) -> Option<&str> {
        if let Some(Subject::Child(saga)) = &self.subject { Some(saga) } else { None }
    }

    /// The signal that it waits for.
    pub(crate) fn signal(&self) -> Option<&str> {
        if let Some(Subject::Signal(signal)) = &self.subject { Some(signal) } else { None }
    }
}

/// A [`Node`] on disk, where its subject is text.
#[derive(Serialize, Deserialize)]
struct StoredNode {
    name: String,
    role: NodeRole,
    parent: Option<NodeId>,
    end: NodeId,
    has_undo: bool,
    subject: Option<String>,
}

impl From<Node> for StoredNode {
    fn from(Node { name, role, parent, end, has_undo, subject }: Node) -> Self {
        Self { name, role, parent, end, has_undo, subject: subject.as_ref().map(Subject::to_string) }
    }
}

impl TryFrom<StoredNode> for Node {
    type Error = &'static str;

    fn try_from(
        StoredNode { name, role, parent, end, has_undo, subject }: StoredNode,
    ) -> Result<Self, Self::Error> {
        let subject = match (role, subject) {
            (_, None) => None,
            (NodeRole::Wait, Some(signal)) => Some(Subject::Signal(signal)),
            (NodeRole::Child, Some(text)) => {
                let saga = text.strip_prefix(CHILD_PREFIX).ok_or("a child is not a saga")?;
                Some(Subject::Child(saga.to_owned()))
            }
            (_, Some(text)) => Some(Subject::Asked(text)),
        };
        Ok(Self { name, role, parent, end, has_undo, subject })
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
    pub(crate) fn signals(&self) -> BTreeSet<&str> {
        self.nodes.iter().filter_map(Node::signal).chain(self.handlers.iter().map(String::as_str)).collect()
    }

    /// The first node after the body that `id` is in.
    pub(crate) fn end_of_body(&self, id: NodeId) -> NodeId {
        self.node(id).parent.map_or(self.nodes.len() as NodeId, |parent| self.node(parent).end)
    }

    /// The node that follows `id` under the same parent.
    pub(crate) fn sibling(&self, id: NodeId) -> Option<NodeId> {
        Some(self.node(id).end).filter(|next| *next < self.end_of_body(id))
    }

    pub(crate) fn ancestors(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let parent = |node: &Node| node.parent.map(|parent| self.node(parent));
        std::iter::successors(parent(self.node(id)), move |node| parent(node))
    }

    pub(crate) fn ids(&self) -> std::ops::Range<NodeId> {
        0..self.nodes.len() as NodeId
    }

    /// The nodes around `id`, from the innermost out.
    pub(crate) fn ids_around(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(self.node(id).parent, |id| self.node(*id).parent)
    }

    /// The innermost fork that `id` is in.
    pub(crate) fn fork_around(&self, id: NodeId) -> Option<NodeId> {
        self.ids_around(id).find(|outer| self.node(*outer).role.is_fork())
    }

    pub(crate) fn is_in_loop(&self, id: NodeId) -> bool {
        self.ancestors(id).any(|node| node.role == NodeRole::Repeat)
    }

    /// Whether one loop is around both.
    pub(crate) fn share_a_loop(&self, one: NodeId, other: NodeId) -> bool {
        let mut loops = self.ids_around(one).filter(|outer| self.node(*outer).role == NodeRole::Repeat);
        loops.any(|repeat| (repeat..self.node(repeat).end).contains(&other))
    }

    /// The node called `name`. A `when` shares its name with its arm, and comes first.
    pub(crate) fn find(&self, name: &str) -> Option<NodeId> {
        let is_named = |node: &Node| !matches!(node.role, NodeRole::Otherwise | NodeRole::Branch);
        self.ids().find(|id| self.node(*id).name == name && is_named(self.node(*id)))
    }

    /// The `for_each` whose item is the data at `id`.
    pub(crate) fn scope(&self, id: NodeId) -> Option<&str> {
        self.ancestors(id).find(|node| node.role == NodeRole::ForEach).map(|node| node.name.as_str())
    }

    /// Whether the nodes form a tree with arms only where arms go, so that every index in it is
    /// safe to follow.
    fn is_sound(&self) -> bool {
        let mut open: Vec<NodeId> = Vec::new();
        let sound = (0..).zip(&self.nodes).all(|(id, node)| {
            while open.pop_if(|parent| self.node(*parent).end <= id).is_some() {}
            let parent = open.last().map(|parent| self.node(*parent));
            let fits = match parent.map(|parent| parent.role) {
                Some(NodeRole::Choose) => matches!(node.role, NodeRole::When | NodeRole::Otherwise),
                Some(NodeRole::Parallel | NodeRole::Race) => node.role == NodeRole::Branch,
                None
                | Some(
                    NodeRole::When
                    | NodeRole::Otherwise
                    | NodeRole::Branch
                    | NodeRole::Repeat
                    | NodeRole::ForEach,
                ) => !node.role.is_arm(),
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
        let prefix = match name {
            Some(name) => rows::key(Space::Shape).text(name),
            None => rows::key(Space::Shape),
        };
        let mut shapes = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut rows = Scan::rows(store, KeyRange::prefix(&prefix));
        while let Some(row) = rows.next().await? {
            if row.key == *redrive_core::store::marker_key() {
                continue;
            }
            let mut key = KeyReader::new(&row.key[1..]);
            let (name, number) = (key.text()?, key.number()? as u32);
            let stored: Self = wire::decode(&row.value, "a plan's shape")?;
            if !stored.shape.is_sound() {
                return Err(StoreError::damaged(format!("shape {number} of saga {name:?} is not a plan")));
            }
            shapes.entry(name).or_default().insert(number, stored);
        }
        Ok(shapes)
    }
}
