//! A real ext4 on a thin device, where writes succeed and the sync fails once the device is full.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::{io, thread};

use tempfile::TempDir;

/// The image lies on a tmpfs and is trimmed, so each block that a file first uses needs space
/// there. The journal has its space already, or ext4 would give up altogether.
pub struct ThinDisk(TempDir);

impl ThinDisk {
    pub fn mount() -> Self {
        let disk = Self(tempfile::tempdir().unwrap());
        disk.run(
            "mkdir backing mounted
            mount -t tmpfs -o size=80m tmpfs backing
            truncate --size 64M backing/image
            mkfs.ext4 -q -b 4096 -E nodiscard,lazy_itable_init=0,lazy_journal_init=0 backing/image
            fallocate --length 64M backing/image
            mount -o loop backing/image mounted
            fstrim mounted",
        );
        disk
    }

    fn shell(&self, script: &str) -> io::Result<std::process::Output> {
        Command::new("sh").args(["-ec", script]).current_dir(&self.0).output()
    }

    fn run(&self, script: &str) {
        let output = self.shell(script).unwrap();
        assert!(output.status.success(), "{script}\n{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn file(&self) -> PathBuf {
        self.0.path().join("mounted/store.redrive")
    }

    fn ballast(&self) -> PathBuf {
        self.0.path().join("backing/ballast")
    }

    pub fn fill(&self) {
        let filled = io::copy(&mut io::repeat(1), &mut File::create(self.ballast()).unwrap());
        assert_eq!(filled.unwrap_err().kind(), io::ErrorKind::StorageFull);
    }

    pub fn free(&self) {
        fs::remove_file(self.ballast()).unwrap();
    }

    /// Drops the file from the system's cache, as a shortage of memory would.
    pub fn evict(&self) {
        self.run("dd if=mounted/store.redrive iflag=nocache count=0");
    }

    /// Leaves only what is really on the device.
    pub fn remount(&self) {
        self.run("umount mounted; mount -o loop backing/image mounted");
    }
}

impl Drop for ThinDisk {
    fn drop(&mut self) {
        let unmounted = self.shell("umount --lazy mounted || true; umount --lazy backing");
        assert!(thread::panicking() || unmounted.unwrap().status.success());
    }
}
