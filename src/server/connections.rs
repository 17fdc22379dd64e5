//! Accepts connections, and keeps their number far under the process's limit of descriptors.
//!
//! A new connection is never turned away, since it may come from someone who wants to park the mirror. An old
//! one is closed instead. Connections that have not shown the token can only displace each other.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::Request;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

use crate::lock::lock;
use crate::sorting::Sort;

const MOST_UNAUTHENTICATED: usize = 64;
const MOST_CLIENTS: usize = 192;
/// The pause after a failure to accept, as when the process has no descriptor left. Idle connections are
/// closed first, to free some descriptors.
const ACCEPT_RETRY_PAUSE: Duration = Duration::from_millis(20);

/// The state of a connection. When room is needed, the states that are listed first are closed first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ConnectionState {
    /// The connection has not shown the token.
    Unauthenticated,
    /// The connection has shown the token, and has no request in progress.
    IdleClient,
    /// The connection has shown the token, and is waiting for an answer.
    WaitingClient,
}

/// A connection's state, and the time at which it was last set. Each request carries a handle to the activity
/// of its connection.
#[derive(Clone)]
pub struct Activity(Arc<Mutex<(ConnectionState, Instant)>>);

impl Activity {
    fn set(&self, state: ConnectionState) {
        *lock(&self.0) = (state, Instant::now());
    }

    fn get(&self) -> (ConnectionState, Instant) {
        *lock(&self.0)
    }

    /// Answers a request that has shown the token, and marks its connection as waiting meanwhile.
    pub async fn serve<T>(&self, answer: impl Future<Output = T>) -> T {
        self.set(ConnectionState::WaitingClient);
        let answer = answer.await;
        self.set(ConnectionState::IdleClient);
        answer
    }
}

pub async fn serve(listener: TcpListener, router: Router) {
    let mut open: Vec<(Activity, JoinHandle<()>)> = Vec::new();
    loop {
        let accepted = listener.accept().await;
        open.retain(|(_, task)| !task.is_finished());
        let Ok((stream, _)) = accepted else {
            let half = open.len().div_ceil(2);
            make_room(&mut open, half, |state| state != ConnectionState::WaitingClient);
            tokio::time::sleep(ACCEPT_RETRY_PAUSE).await;
            continue;
        };
        _ = stream.set_nodelay(true);
        make_room(&mut open, MOST_UNAUTHENTICATED, |state| state == ConnectionState::Unauthenticated);
        make_room(&mut open, MOST_CLIENTS, |state| state != ConnectionState::Unauthenticated);

        let activity = Activity(Arc::new(Mutex::new((ConnectionState::Unauthenticated, Instant::now()))));
        let (routes, request_activity) = (TowerToHyperService::new(router.clone()), activity.clone());
        let service = service_fn(move |mut request: Request<_>| {
            request.extensions_mut().insert(request_activity.clone());
            routes.call(request)
        });
        let connection =
            http1::Builder::new().serve_connection(TokioIo::new(stream), service).with_upgrades();
        open.push((activity, tokio::spawn(async { _ = connection.await })));
        // Yielding lets the other connections run, so that a flood cannot displace one before its request is
        // read.
        tokio::task::yield_now().await;
    }
}

/// Closes connections of one kind until there are fewer than `most`: the idle ones first, from the oldest.
fn make_room(
    open: &mut Vec<(Activity, JoinHandle<()>)>,
    most: usize,
    is_of_kind: impl Fn(ConnectionState) -> bool,
) {
    open.order_by_key(|(activity, _)| activity.get());
    let of_kind = |(activity, _): &(Activity, _)| is_of_kind(activity.get().0);
    let surplus = (open.iter().filter(|connection| of_kind(connection)).count() + 1).saturating_sub(most);
    for (_, task) in open.extract_if(.., |connection| of_kind(connection)).take(surplus) {
        task.abort();
    }
}
