//! One viewer's WebSocket.
//!
//! A viewer answers each picture with any message. If that is a mode's number, the next pictures come with that
//! mode's spectra.
//!
//! A viewer that has left two pictures unanswered is sent no
//! more until it answers, so pictures never queue in a slow tunnel, and those that arrive are recent.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::Thread;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::routing::{MethodRouter, get};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use super::{ConsoleFeed, ConsoleUpdate};
use crate::error::Error;
use crate::server::packet::Packet;
use crate::server::refusal::refusal;

const PROTOCOL: &str = "strehl-console";
const MOST_VIEWERS: usize = 32;
const MOST_UNANSWERED: u32 = 2;
const MAX_ANSWER_BYTES: usize = 1024;
/// A viewer that sends nothing for this long is disconnected.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(600);

pub fn route<S: Clone + Send + Sync + 'static>(
    feed: Arc<ConsoleFeed>,
    picture_thread: Thread,
) -> MethodRouter<S> {
    get(async move |upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>| {
        let upgrade = match upgrade {
            Ok(upgrade) => upgrade,
            Err(rejection) => return refusal(rejection.status(), Error::new(rejection.body_text())),
        };
        if feed.updates.receiver_count() >= MOST_VIEWERS {
            let full = Error::new(format!("the console has {MOST_VIEWERS} viewers already"));
            return refusal(StatusCode::SERVICE_UNAVAILABLE, full);
        }
        let updates = feed.updates.subscribe();
        feed.most_viewers.fetch_max(feed.updates.receiver_count(), Relaxed);
        picture_thread.unpark();
        upgrade
            .protocols([PROTOCOL])
            .max_frame_size(MAX_ANSWER_BYTES)
            .max_message_size(MAX_ANSWER_BYTES)
            .on_upgrade(async |socket| _ = serve(socket, updates).await)
    })
}

fn mode_packet(update: &ConsoleUpdate, mode: usize) -> Option<Bytes> {
    let ([open, closed], mut packet) = (update.mode_spectra.get(mode)?, Packet::default());
    packet.add_list("open_spectrum", open);
    packet.add_list("closed_spectrum", closed);
    Some(packet.finish(json!({ "kind": "mode", "mode": mode })).ok()?.into())
}

/// Sends updates to one viewer. Returns `None` when the viewer or the console has gone.
async fn serve(mut socket: WebSocket, mut updates: watch::Receiver<Option<ConsoleUpdate>>) -> Option<()> {
    let (mut unanswered, mut layout, mut deadline) = (0u32, Bytes::new(), Instant::now() + SILENCE_TIMEOUT);
    let mut mode = None;
    loop {
        tokio::select! {
            message = timeout_at(deadline, socket.recv()) => {
                if let message @ (Message::Text(_) | Message::Binary(_)) = message.ok()??.ok()? {
                    mode = message.to_text().ok().and_then(|text| text.parse().ok());
                    unanswered = unanswered.saturating_sub(1);
                    deadline = Instant::now() + SILENCE_TIMEOUT;
                }
            }
            changed = updates.changed() => {
                changed.ok()?;
                let update = updates.borrow_and_update().clone();
                let Some(update) = update.filter(|update| unanswered < MOST_UNANSWERED || update.is_last) else {
                    continue;
                };
                let new_layout = (update.layout != layout).then(|| update.layout.clone());
                let spectra = mode.and_then(|mode| mode_packet(&update, mode));
                for packet in new_layout.into_iter().chain(spectra).chain([update.picture]) {
                    timeout_at(deadline, socket.send(Message::Binary(packet))).await.ok()?.ok()?;
                }
                unanswered += 1;
                layout = update.layout;
            }
        }
    }
}
