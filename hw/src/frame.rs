//! What a camera says about one frame.

/// A frame that has begun to land in a slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// The source's own count. It rises by one for each frame offered, so a gap is a skipped frame.
    pub id: u64,
    /// Where in the ring its pixels are.
    pub slot: usize,
}

/// When a frame's last row landed, on [`clock::now_ns`](crate::clock::now_ns).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stamps {
    /// When the row really landed, if the source can tell.
    pub published_ns: Option<u64>,
    /// When the row should have landed, if the source keeps a schedule.
    pub due_ns: Option<u64>,
}

/// The answer to [`Camera::progress`](crate::Camera::progress).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// This many rows have landed, counted in the [`Readout`](crate::Readout) order.
    Rows(usize),
    /// Every row has landed, and none has been overwritten.
    Whole(Stamps),
    /// The frame was overwritten, or will never be finished.
    Lost,
}
