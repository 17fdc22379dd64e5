//! The console: a page, and the pictures that it shows. docs/console.md describes both.
//!
//! One thread paints ten pictures a second while anyone is watching, and leaves the newest where every
//! viewer finds it. So the loop's work is the same for any number of viewers, and none without one.

mod assets;
mod camera;
mod layout;
mod painter;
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

/// What a viewer is sent. The layout seldom changes, and is sent only when it has.
#[derive(Clone)]
struct ConsoleUpdate {
    layout: Bytes,
    picture: Bytes,
    /// The server is about to go.
    is_last: bool,
}

/// Where the painter and the viewers meet.
struct ConsoleFeed {
    /// Each viewer holds one receiver. It is empty while nobody paints.
    scene: watch::Sender<Option<ConsoleUpdate>>,
    most_viewers: AtomicUsize,
    closing: AtomicBool,
    /// The rig's name.
    rig: String,
    read_only: bool,
}

/// Dropping it paints the last picture.
pub struct Console {
    gallery: Arc<ConsoleFeed>,
    painter: Option<JoinHandle<()>>,
}

impl Console {
    /// With its routes.
    pub fn start(
        handle: Arc<LoopHandle>,
        rig: String,
        read_only: bool,
    ) -> Result<(Self, Router<Arc<LoopHandle>>)> {
        let (most_viewers, closing) = Default::default();
        let gallery =
            Arc::new(ConsoleFeed { scene: watch::Sender::new(None), most_viewers, closing, rig, read_only });
        let shared = gallery.clone();
        let painter = thread::Builder::new()
            .name("strehl-console".into())
            .spawn(move || painter::work(&handle, &shared))
            .about("cannot start the console")?;
        let routes =
            assets::routes().route("/v1/console", socket::route(gallery.clone(), painter.thread().clone()));
        Ok((Self { gallery, painter: Some(painter) }, routes))
    }

    /// The most that were connected at once.
    pub fn most_viewers(&self) -> usize {
        self.gallery.most_viewers.load(Relaxed)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.gallery.closing.store(true, Relaxed);
        if let Some(painter) = self.painter.take() {
            painter.thread().unpark();
            _ = painter.join();
        }
    }
}
