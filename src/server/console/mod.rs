//! The console: a page, and the pictures that it shows. docs/console.md describes both.
//!
//! A picture is a packet with the data for one redraw of the page. One thread makes ten pictures a second
//! while anyone is watching, and publishes the newest to every viewer. So the loop's work is the same for any
//! number of viewers, and it has none without a viewer.

mod assets;
mod camera;
mod layout;
mod modes;
mod pictures;
mod socket;
mod spectra;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread::{self, JoinHandle};

pub use assets::is_asset;
use axum::Router;
use axum::body::Bytes;
use tokio::sync::watch;

use crate::error::{About, Result};
use crate::rig::LoopHandle;

/// The packets for a viewer. The layout seldom changes, and is sent only when it has changed.
#[derive(Clone)]
struct ConsoleUpdate {
    layout: Bytes,
    picture: Bytes,
    /// Each mode's two spectra. A viewer is sent those of the one that it has asked for.
    mode_spectra: Arc<[[Vec<f32>; 2]]>,
    /// Whether this is the last update before the server shuts down.
    is_last: bool,
}

/// The state that the picture thread shares with the viewers' sockets.
struct ConsoleFeed {
    /// The newest update, or `None` while no pictures are being made. Each viewer holds one receiver.
    updates: watch::Sender<Option<ConsoleUpdate>>,
    most_viewers: AtomicUsize,
    closing: AtomicBool,
    /// The rig's name.
    rig: String,
    read_only: bool,
}

/// The owner of the picture thread. Dropping it sends any viewers a last picture, and ends the thread.
pub struct Console {
    feed: Arc<ConsoleFeed>,
    picture_thread: Option<JoinHandle<()>>,
}

impl Console {
    /// Starts the picture thread. Returns the console, and the routes of its files and its socket.
    pub fn start(
        handle: Arc<LoopHandle>,
        rig: String,
        read_only: bool,
    ) -> Result<(Self, Router<Arc<LoopHandle>>)> {
        let (most_viewers, closing) = Default::default();
        let feed = Arc::new(ConsoleFeed {
            updates: watch::Sender::new(None),
            most_viewers,
            closing,
            rig,
            read_only,
        });
        let shared = feed.clone();
        let picture_thread = thread::Builder::new()
            .name("strehl-console".into())
            .spawn(move || pictures::run(&handle, &shared))
            .about("cannot start the console")?;
        let routes = assets::routes()
            .route("/v1/console", socket::route(feed.clone(), picture_thread.thread().clone()));
        Ok((Self { feed, picture_thread: Some(picture_thread) }, routes))
    }

    /// The largest number of viewers that have been connected at once.
    pub fn most_viewers(&self) -> usize {
        self.feed.most_viewers.load(Relaxed)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.feed.closing.store(true, Relaxed);
        if let Some(picture_thread) = self.picture_thread.take() {
            picture_thread.thread().unpark();
            _ = picture_thread.join();
        }
    }
}
