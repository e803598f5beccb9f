//! What the agent would say about its process, read from outside.

use std::fs;

use gpuleak_format::clock::now_ns;
use gpuleak_format::wire::{Message, NO_KEY};
use gpuleak_format::{Fact, Layer, Obstacle, Package, Remark};

use super::Followed;
use super::probes::ALLOCATOR;

impl Followed {
    fn words(&self, file: &str) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/{file}", self.space.pid)).unwrap_or_default();
        String::from_utf8_lossy(&bytes).split_terminator('\0').map(Into::into).collect()
    }

    /// As it was when the process started.
    fn variable(&self, name: &str) -> Option<String> {
        self.words("environ")
            .iter()
            .find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    pub(super) fn introduce(&mut self) {
        self.out.time_ns = now_ns();
        let folder = fs::read_link(format!("/proc/{}/cwd", self.space.pid)).unwrap_or_default();
        let hello = Message::Hello {
            command: self.words("cmdline"),
            folder: folder.to_string_lossy().into(),
            home: self.variable("HOME"),
        };
        self.out.tell(&hello, NO_KEY);
        let before = self.stacks.remark(Remark::BeforeAttach, &mut self.out);
        let view =
            |pid: &str| ["ns/mnt", "root"].map(|link| fs::read_link(format!("/proc/{pid}/{link}")).ok());
        self.out.tell(
            &Message::Attached { has_own_root: view(&self.space.pid.to_string()) != view("self") },
            before,
        );
        let [rank, local_rank] = ["RANK", "LOCAL_RANK"].map(|name| self.variable(name)?.parse().ok());
        let facts = [
            rank.map(Fact::Rank),
            local_rank.map(Fact::LocalRank),
            Some(Fact::Sight { layer: Layer::Live, blind: Some(Obstacle::NoPytorch) }),
            Some(Fact::Sight { layer: Layer::Driver, blind: Some(Obstacle::NoDriver) }),
        ];
        for fact in facts.into_iter().flatten() {
            self.out.state(fact);
        }
    }

    pub(super) fn describe_pytorch(&mut self) {
        let library = self.space.mappings.iter().find(|mapping| mapping.is_named(&[ALLOCATOR]));
        let package = library.and_then(|library| {
            let folder = library.path.parent()?.parent()?;
            let file = Some(self.space.reach(&folder.join("version.py"))).filter(|file| file.is_file())?;
            let text = fs::read_to_string(file).ok()?;
            let version =
                text.lines().find_map(|line| line.strip_prefix("__version__ = "))?.trim_matches(['\'', '"']);
            Some(Package {
                name: "torch".into(),
                version: version.into(),
                folder: folder.to_string_lossy().into(),
            })
        });
        if let Some(package) = package {
            self.out.state(Fact::Package(package));
        }
        let settings = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"].map(|name| self.variable(name));
        let blind = match () {
            () if !self.probes.has_allocator => Some(Obstacle::SilentPytorch),
            () if settings.iter().flatten().any(|text| text.contains("cudaMallocAsync")) => {
                Some(Obstacle::PoolWithoutAgent)
            }
            () => None,
        };
        self.out.state(Fact::Sight { layer: Layer::Live, blind });
    }
}
