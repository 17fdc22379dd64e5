//! Makes a camera's frame ids, which wrap and may start again, into ids that only rise.

/// The ids of GigE Vision 1 run from 1 to this, and then from 1 again.
const LAST_SHORT: u64 = 65_535;
/// A step longer than this is taken for a restart of the ids, and not for lost frames.
const LONGEST_STEP: u64 = 1 << 24;

/// How an id follows the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IdStep {
    Forward(u64),
    Wrapped(u64),
    /// The id repeats, goes back or leaps, so the number of frames in between is not known.
    Restarted,
}

impl IdStep {
    pub(super) fn between(last: u64, next: u64) -> Self {
        if next > last {
            return if next - last <= LONGEST_STEP { Self::Forward(next - last) } else { Self::Restarted };
        }
        // Some cameras do count the zero that the standard leaves out.
        match LAST_SHORT.checked_sub(last).map(|rest| rest + next.max(1)) {
            Some(frames) if frames <= LAST_SHORT / 2 => Self::Wrapped(frames),
            _ => Self::Restarted,
        }
    }

    pub(super) fn frames(self) -> u64 {
        match self {
            Self::Forward(frames) | Self::Wrapped(frames) => frames,
            Self::Restarted => 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrap_is_one_step_and_hides_no_loss() {
        for (last, next, step) in [
            (7, 8, IdStep::Forward(1)),
            (7, 10, IdStep::Forward(3)),
            (65_535, 1, IdStep::Wrapped(1)),
            (65_535, 0, IdStep::Wrapped(1)),
            (65_534, 2, IdStep::Wrapped(3)),
            (65_535, 65_536, IdStep::Forward(1)),
            (9, 9, IdStep::Restarted),
            (900, 1, IdStep::Restarted),
            (70_000, 1, IdStep::Restarted),
            (1, u64::MAX, IdStep::Restarted),
        ] {
            assert_eq!(IdStep::between(last, next), step, "{last} to {next}");
        }
    }
}
