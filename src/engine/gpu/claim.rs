//! Who may use a card. Processes take turns on a GPU, for milliseconds each, so whatever keeps time
//! must have the card to itself.

use std::time::{Duration, Instant};

use super::card::Card;
use crate::error::{About, Error, ErrorKind, Result};
use crate::machine_lock::MachineLock;

/// How many processes can share a card.
const SHARES: usize = 64;

/// How a process means to use a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// The process uses the card alone, as a loop or a benchmark must.
    Sole,
    /// The process shares the card with others that have no deadline either: replays, lockstep runs and
    /// Python's controllers.
    Shared,
}

/// The right to use a card, until it is dropped.
#[derive(Debug)]
pub struct GpuClaim {
    _lock: MachineLock,
}

fn sole_lock(card: &Card) -> String {
    format!("gpu-{:032x}", card.uuid)
}

fn shared_locks(card: &Card) -> impl Iterator<Item = String> {
    (0..SHARES).map(|share| format!("{}-{share}", sole_lock(card)))
}

fn held_by_a_loop(card: &Card) -> Error {
    Error::of(ErrorKind::Busy, format!("a running loop or benchmark holds {card}"))
        .help("use --engine cpu or another GPU (loop.gpu), or stop that loop with `strehl ctl stop`")
}

fn shared_by_others(card: &Card) -> Error {
    Error::of(ErrorKind::Busy, format!("a replay, a lockstep run or a Python controller is using {card}"))
        .help("let it end (nvidia-smi lists its process), or use another GPU (loop.gpu)")
}

fn is_held(name: &str) -> Result<bool> {
    MachineLock::is_held(name).about("cannot ask who holds the GPU")
}

fn try_lock(name: &str) -> Result<Option<MachineLock>> {
    MachineLock::take(name).about("cannot claim the GPU")
}

fn require_no_loop(card: &Card) -> Result<()> {
    if is_held(&sole_lock(card))? { Err(held_by_a_loop(card)) } else { Ok(()) }
}

fn require_no_sharer(card: &Card) -> Result<()> {
    shared_locks(card).try_for_each(|name| if is_held(&name)? { Err(shared_by_others(card)) } else { Ok(()) })
}

/// Repeats an attempt until it succeeds or the time is up.
fn retry<T>(until: Instant, attempt: impl Fn() -> Result<T>) -> Result<T> {
    loop {
        match attempt() {
            Err(_) if Instant::now() < until => std::thread::sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}

impl GpuClaim {
    /// Claims a card. A sole user waits for up to `patience`, in case the card's last user is just ending.
    ///
    /// Each kind of user takes its own lock before it looks at the other kind's. So of two that come at the
    /// same moment, at least one sees the other.
    pub fn take(card: &Card, access: Access, patience: Duration) -> Result<Self> {
        match access {
            Access::Sole => {
                let until = Instant::now() + patience;
                let lock = retry(until, || try_lock(&sole_lock(card))?.ok_or_else(|| held_by_a_loop(card)))?;
                retry(until, || require_no_sharer(card))?;
                Ok(Self { _lock: lock })
            }
            Access::Shared => {
                let free = shared_locks(card).find_map(|name| try_lock(&name).transpose());
                let lock = free.ok_or_else(|| shared_by_others(card))??;
                require_no_loop(card)?;
                Ok(Self { _lock: lock })
            }
        }
    }

    /// Fails with the reason why a loop could not claim the card now. It claims nothing itself.
    pub fn require_unclaimed(card: &Card) -> Result<()> {
        require_no_loop(card)?;
        require_no_sharer(card)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::made_up_card;

    const LONG: Duration = Duration::from_secs(60);

    fn take(card: &Card, access: Access) -> Result<GpuClaim> {
        GpuClaim::take(card, access, Duration::ZERO)
    }

    #[test]
    fn a_loop_keeps_everyone_off_its_card_whatever_number_they_know_it_by() {
        let card = made_up_card();
        let claim = take(&card, Access::Sole).unwrap();
        let renumbered = Card { number: 3, ..card.clone() };
        for access in [Access::Sole, Access::Shared] {
            let refusal = take(&renumbered, access).unwrap_err().message;
            assert_eq!(refusal, "a running loop or benchmark holds H100 at PCI 0000:41:00.0");
            take(&made_up_card(), access).unwrap();
        }
        assert_eq!(GpuClaim::require_unclaimed(&card), Err(held_by_a_loop(&card)));
        drop(claim);
        GpuClaim::take(&card, Access::Sole, LONG).unwrap();
    }

    #[test]
    fn replays_share_a_card_and_a_loop_gets_it_only_after_the_last_of_them() {
        let card = made_up_card();
        assert_eq!(GpuClaim::require_unclaimed(&card), Ok(()));
        let [first, second] = [(); 2].map(|()| take(&card, Access::Shared).unwrap());
        drop(first);
        assert_eq!(GpuClaim::require_unclaimed(&card), Err(shared_by_others(&card)));
        assert_eq!(take(&card, Access::Sole).unwrap_err(), shared_by_others(&card));
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| GpuClaim::take(&card, Access::Sole, LONG));
            drop(second);
            waiting.join().unwrap().unwrap();
        });
    }
}
