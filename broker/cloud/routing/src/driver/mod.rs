//! The machine on tokio: one task owns it, its sockets and the inner ends of its lines.

mod connection;
mod greeting;
mod inbox;
mod pump;
mod task;

use std::sync::Arc;

use serde_json::Value;
use tidings_transport::stream::ReadBuffer;
use tidings_transport::{FrameSink, FrameSource, Line, Peer};
use tidings_wire::admin::BrokerId;
use tokio::sync::{mpsc, watch};

use self::connection::Connection;
use self::inbox::{Order, Shared};
use self::task::Task;
use crate::{Class, Config, Directory, Gate, LinkFigures, Routes, Service, Status, View};

/// A broker's way to the others. Clones share it, and it stops with the last.
#[derive(Clone)]
pub struct Router(Arc<Handle>);

struct Handle {
    me: BrokerId,
    gate: Gate,
    shared: Arc<Shared>,
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.post(|inbox| inbox.is_stopping = true);
    }
}

impl Router {
    /// Starts a task on the current runtime. It has no links until it is given a directory, or is dialled.
    pub fn start(config: Config) -> Self {
        Self::start_behind(Gate::default(), config)
    }

    /// As [`Router::start`], linking only to the brokers that `gate` lets through.
    pub fn start_behind(gate: Gate, config: Config) -> Self {
        let (me, shared) = (config.me, Arc::new(Shared::default()));
        // The task bounds its own turns. Tokio's budget would let busy lines starve the sockets.
        tokio::spawn(tokio::task::unconstrained(Task::new(config, gate.clone(), shared.clone())));
        Self(Arc::new(Handle { me, gate, shared }))
    }

    /// Says which brokers there are.
    pub fn set_directory(&self, directory: Directory) {
        self.0.shared.post(|inbox| inbox.directory = Some(directory));
    }

    /// Says what to tell the others of this broker.
    pub fn set_status(&self, status: Status) {
        self.0.shared.post(|inbox| inbox.status = Some(status));
    }

    /// Closes the links of the brokers that its gate has barred.
    pub fn close_barred(&self) {
        self.0.shared.post(|inbox| inbox.has_barred = true);
    }

    /// Whether a hello with this `peer` is for [`Router::accept`].
    pub fn is_link(peer: &Value) -> bool {
        peer.get(greeting::KEY).is_some()
    }

    /// Takes over a connection whose hello has been read, and answers it. `input` holds whatever followed the hello.
    pub fn accept(
        &self,
        wish: &Value,
        peer: &Peer,
        source: Box<dyn FrameSource>,
        sink: Box<dyn FrameSink>,
        input: ReadBuffer,
    ) {
        let connection = Connection::new(peer.clone(), source, sink, input);
        self.0.shared.order(Order::Accept(greeting::read(&self.0.gate, peer, wish), Box::new(connection)));
    }

    /// Opens a line to any broker, this one included. It breaks at once if there is no route.
    pub fn dial(&self, to: BrokerId, service: Service, class: Class) -> Line {
        let (outer, inner) = Line::pair();
        if to == self.0.me {
            self.0.shared.hand_over(service, to, inner);
        } else {
            self.0.shared.order(Order::Open(to, service, class, inner));
        }
        outer
    }

    /// The lines that are opened to a service, each with its opener, beginning with those that came before this call. A
    /// service has one listener: a later call gets a receiver that has ended.
    pub fn listen(&self, service: Service) -> mpsc::Receiver<(BrokerId, Line)> {
        self.0.shared.listen(service)
    }

    /// Follows the first step to each broker that can be reached.
    pub fn routes(&self) -> watch::Receiver<Arc<Routes>> {
        self.0.shared.routes.subscribe()
    }

    /// Follows the brokers that can be reached, and what they say of themselves.
    pub fn view(&self) -> watch::Receiver<Arc<View>> {
        self.0.shared.view.subscribe()
    }

    /// Follows this broker's links. The figures are renewed at each heartbeat.
    pub fn links(&self) -> watch::Receiver<Arc<Vec<LinkFigures>>> {
        self.0.shared.links.subscribe()
    }

    /// Delivers what has been sent on lines, for half a second at most, and then closes every link and line.
    pub async fn stop(&self) {
        self.0.shared.post(|inbox| inbox.is_stopping = true);
        self.0.shared.stopped.cancelled().await;
    }
}
