//! Checks that the GPU can run a resident kernel, is close to the loop's core, and has no other users.

use std::io::Read;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use super::words::list;
use super::{Evidence, Observed};
use crate::config::GpuChoice;
use crate::engine::gpu::{Card, GpuClaim, Nvrtc, try_card};
use crate::error::{Error, Result, ensure};

const NVIDIA_SMI_TIMEOUT: Duration = Duration::from_secs(3);

/// What the NVIDIA driver and its tools report about the card.
pub struct GpuProbe {
    pub card: Result<Card>,
    /// A description of the NVRTC library that would be used.
    pub nvrtc: Result<String>,
    /// An error if another strehl process has claimed the card. The error names that process.
    pub unclaimed: Result<()>,
    /// A line of `pid, name` for each process that computes on the card.
    pub users: Result<String>,
}

/// Runs a program and returns what it prints. It is an error if the program fails or exceeds `timeout`.
pub fn output_of(program: &str, arguments: &[&str], timeout: Duration) -> Result<String> {
    let mut command = Command::new(program);
    command.args(arguments).stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut child =
        command.spawn().map_err(|cause| Error::new(format!("{program} cannot be run: {cause}")))?;
    let (stdout, (sender, receiver)) = (child.stdout.take(), mpsc::channel());
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        if let Some(mut stdout) = stdout {
            _ = stdout.read_to_end(&mut bytes);
        }
        _ = sender.send(bytes);
    })?;
    let Ok(bytes) = receiver.recv_timeout(timeout) else {
        // The child is not waited for, because a process that is stuck in a driver may never end.
        _ = child.kill();
        return Err(Error::new(format!("{program} gave no answer in {} s", timeout.as_secs_f64())));
    };
    let status = child.wait()?;
    ensure!(status.success(), "{program} failed ({status})");
    Ok(String::from_utf8_lossy(&bytes).into())
}

fn warning(error: &Error) -> Observed {
    Observed::warning(
        &error.message,
        error.help.as_deref().unwrap_or("see what nvidia-smi says of the card, or use --engine cpu"),
    )
}

impl GpuProbe {
    pub fn of(choice: GpuChoice) -> Self {
        let found = Card::find(choice);
        let unclaimed = found.as_ref().map_or(Ok(()), GpuClaim::require_unclaimed);
        // A claimed card is left alone. Any other is tried and then released, so that this process is not
        // listed among its users.
        let card =
            found.and_then(|card| if unclaimed.is_ok() { try_card(&card).map(|()| card) } else { Ok(card) });
        let users = card.clone().and_then(|card| {
            let address = card.pci_address.to_string();
            let query = ["--query-compute-apps=pid,process_name", "--format=csv,noheader", "-i", &address];
            output_of("nvidia-smi", &query, NVIDIA_SMI_TIMEOUT)
        });
        let nvrtc = Nvrtc::find(card.as_ref().ok()).and_then(|nvrtc| {
            let file = nvrtc.file.display();
            nvrtc.try_out().map_err(|error| error.about(&file).help("install it again, whole"))?;
            Ok(format!("version {}, from {file}", nvrtc.abilities))
        });
        Self { card, nvrtc, unclaimed, users }
    }

    /// Returns the GPU's findings. Without a card there are only two: why there is none, and the state of
    /// NVRTC.
    pub(super) fn observe(&self, evidence: &Evidence) -> Vec<(&'static str, Observed)> {
        let observed = |result: Result<String>| result.map_or_else(|error| warning(&error), Observed::ok);
        let nvrtc = ("nvrtc", observed(self.nvrtc.clone()));
        let card = match &self.card {
            Ok(card) => card,
            Err(error) => return vec![("gpu_driver", warning(error)), nvrtc],
        };
        let fit =
            format!("CUDA's device {} is {card}, whose driver runs CUDA {}", card.number, card.cuda_version);
        // The card is checked twice, so that neither fault hides the other.
        let capability_check = Card { watchdog: false, ..card.clone() }.check();
        let watchdog_check =
            Card { capability: 70, cooperative: true, multiprocessors: 2, ..card.clone() }.check();
        vec![
            ("gpu_driver", observed(capability_check.map(|()| fit))),
            nvrtc,
            ("gpu_watchdog", observed(watchdog_check.map(|()| "no display watchdog".into()))),
            ("gpu_users", self.other_users()),
            ("numa", numa(evidence, card)),
            ("pcie_link", link(evidence, card)),
        ]
    }

    fn other_users(&self) -> Observed {
        if let Err(claimed) = &self.unclaimed {
            return warning(claimed);
        }
        let users = match &self.users {
            Ok(users) => users,
            Err(error) => {
                return Observed::unknown(
                    &error.message,
                    "run nvidia-smi on the host, and end other work on this GPU",
                );
            }
        };
        let others = users.lines().filter_map(|line| line.split_once(','));
        let others: Vec<_> = others
            .map(|(pid, name)| format!("{} (pid {})", name.trim().escape_debug(), pid.trim()))
            .collect();
        if others.is_empty() {
            return Observed::ok("nvidia-smi shows no other process computing on it");
        }
        Observed::warning(
            format!("it is shared with {}", others.join(", ")),
            "end them, or use another GPU (loop.gpu): processes take turns on a GPU, for milliseconds each",
        )
    }
}

fn numa(Evidence { system, loop_core, .. }: &Evidence, card: &Card) -> Observed {
    let node = system
        .number(&format!("sys/bus/pci/devices/{}/numa_node", card.pci_address))
        .filter(|&node| node >= 0.0);
    let local = node
        .and_then(|node| Some((node, system.cores(&format!("sys/devices/system/node/node{node}/cpulist"))?)));
    match local {
        Some((node, cores)) if cores.contains(loop_core) => {
            Observed::ok(format!("the GPU and core {loop_core} are both on node {node}"))
        }
        Some((node, cores)) => Observed::warning(
            format!("the GPU is on node {node}, and core {loop_core} is not"),
            format!("set loop.core to one of {}, and run under numactl --membind={node}", list(&cores)),
        ),
        None if !system.is_virtual()
            && system.read("sys/devices/system/node/online").as_deref() == Some("0") =>
        {
            Observed::ok("this machine has one node")
        }
        None => Observed::unknown(
            "the GPU's node cannot be read",
            "find the GPU's cores with nvidia-smi topo -m on the host, and set loop.core to one",
        ),
    }
}

fn link(Evidence { system, .. }: &Evidence, card: &Card) -> Observed {
    let address = &card.pci_address;
    let number = |file: String| {
        system.number(&format!("sys/bus/pci/devices/{address}/{file}")).filter(|&number| number > 0.0)
    };
    let state = |which| number(format!("{which}_link_speed")).zip(number(format!("{which}_link_width")));
    let Some(((speed, width), (most_speed, most_width))) = state("current").zip(state("max")) else {
        return Observed::unknown(
            format!("the link of {address} cannot be read"),
            "compare LnkSta with LnkCap in lspci -vv, on the host",
        );
    };
    let remedy = if width < most_width {
        format!("move the card to a slot with {most_width} lanes of its own, or reseat it")
    } else {
        "an idle GPU slows its link, so look with lspci -vv while the loop runs; \
         if it stays slow, check the slot's generation in the firmware"
            .into()
    };
    let found = format!("{speed} GT/s x{width}, of {most_speed} GT/s x{most_width}");
    Observed::ok_if(speed >= most_speed && width >= most_width, found, remedy)
}
