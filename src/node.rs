//! How an engine appears in the cluster that it joins.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::sync::OnceLock;

use redrive_core::store::Member;
use redrive_core::{Entropy, Limits, SystemEntropy};

use crate::sealing::keys_of;
use crate::{Error, NodePhase, Sealer};

/// The settings of a node that [joins](crate::Builder::join_store) a cluster.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NodeOptions {
    name: Option<String>,
    build: Option<String>,
    is_client: bool,
}

impl NodeOptions {
    /// What operators see it as. The default is the `HOSTNAME` variable, if that is set, and the process's id.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Names its code, as a version or a commit does. While nodes differ in this, a call that needs code which
    /// its owner lacks waits instead of failing. The default is a checksum of the program's file.
    pub fn build(self, build: impl Into<String>) -> Self {
        Self { build: Some(build.into()), ..self }
    }

    /// Whether it only calls and reads. A client owns no shards, runs nothing, and needs no types registered.
    /// Default false.
    pub fn client(self, is_client: bool) -> Self {
        Self { is_client, ..self }
    }

    pub(crate) fn member(&self, limits: &Limits, sealer: Option<&dyn Sealer>) -> Result<Member, Error> {
        let name = self.name.clone().unwrap_or_else(|| {
            let host = std::env::var("HOSTNAME").unwrap_or_default();
            format!("{host} pid {}", std::process::id()).trim_start().to_owned()
        });
        let build = self.build.clone().map_or_else(checksum_of_program, Ok)?;
        limits.check_id(&name, "the name of the node")?;
        limits.check_id(&build, "the build of the node")?;
        let phase = if self.is_client { NodePhase::Client } else { NodePhase::Joining };
        // Not the builder's entropy, which two nodes of a test may have with one seed.
        Ok(Member {
            engine: SystemEntropy.random().to_be_bytes(),
            name,
            build,
            phase,
            lingering: Default::default(),
            keys: keys_of(sealer)?,
        })
    }
}

fn checksum_of_program() -> Result<String, Error> {
    static CHECKSUM: OnceLock<io::Result<u32>> = OnceLock::new();
    let checksum = CHECKSUM.get_or_init(|| {
        let mut program = BufReader::with_capacity(1 << 16, File::open(std::env::current_exe()?)?);
        let mut hasher = crc32fast::Hasher::new();
        while let bytes @ [_, ..] = program.fill_buf()? {
            hasher.update(bytes);
            let length = bytes.len();
            program.consume(length);
        }
        Ok(hasher.finalize())
    });
    let unreadable = |cause| {
        Error::invalid(
            "build of the node",
            format!("the program's file cannot be read ({cause}); give `NodeOptions::build`"),
        )
    };
    checksum.as_ref().map(|checksum| format!("{checksum:08x}")).map_err(unreadable)
}
