//! One viewer's WebSocket.
//!
//! A viewer answers each picture with any message. One that owes two answers is sent no more, so
//! pictures never queue in a slow tunnel, and what arrives is recent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{ConsoleFeed, ConsoleUpdate};
use crate::error::Error;
use crate::server::refusal::refusal;

const PROTOCOL: &str = "strehl-console";
const MOST_VIEWERS: usize = 32;
const MOST_UNANSWERED: u32 = 2;
const MAX_ANSWER_BYTES: usize = 1024;
/// A viewer that says nothing for this long gives up its place.
const FORGOTTEN: Duration = Duration::from_secs(600);

pub fn route<S: Clone + Send + Sync + 'static>(
    gallery: Arc<ConsoleFeed>,
    painter: Thread,
) -> MethodRouter<S> {
    get(async move |upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>| {
        let upgrade = match upgrade {
            Ok(upgrade) => upgrade,
            Err(rejection) => return refusal(rejection.status(), Error::new(rejection.body_text())),
        };
        if gallery.scene.receiver_count() >= MOST_VIEWERS {
            let full = Error::new(format!("the console has {MOST_VIEWERS} viewers already"));
            return refusal(StatusCode::SERVICE_UNAVAILABLE, full);
        }
        let scenes = gallery.scene.subscribe();
        gallery.most_viewers.fetch_max(gallery.scene.receiver_count(), Relaxed);
        painter.unpark();
        upgrade
            .protocols([PROTOCOL])
            .max_frame_size(MAX_ANSWER_BYTES)
            .max_message_size(MAX_ANSWER_BYTES)
            .on_upgrade(async |socket| _ = serve(socket, scenes).await)
    })
}

/// Ends, with `None`, when either side has gone.
async fn serve(mut socket: WebSocket, mut scenes: watch::Receiver<Option<ConsoleUpdate>>) -> Option<()> {
    let (mut unanswered, mut layout, mut limit) = (0u32, Bytes::new(), Instant::now() + FORGOTTEN);
    loop {
        tokio::select! {
            message = timeout_at(limit, socket.recv()) => {
                if let Message::Text(_) | Message::Binary(_) = message.ok()??.ok()? {
                    (unanswered, limit) = (unanswered.saturating_sub(1), Instant::now() + FORGOTTEN);
                }
            }
            changed = scenes.changed() => {
                changed.ok()?;
                let scene = scenes.borrow_and_update().clone();
                let Some(scene) = scene.filter(|scene| unanswered < MOST_UNANSWERED || scene.is_last) else {
                    continue;
                };
                let new_layout = (scene.layout != layout).then(|| scene.layout.clone());
                for packet in new_layout.into_iter().chain([scene.picture]) {
                    timeout_at(limit, socket.send(Message::Binary(packet))).await.ok()?.ok()?;
                }
                (unanswered, layout) = (unanswered + 1, scene.layout);
            }
        }
    }
}
