//! A connection, from its first call to its close.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tidings_client::services::Services;
use tidings_client::{Deadline, Publication, Stage, Upload};
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::connecting::Route;
use crate::failure::Failure;
use crate::message::{Message, Yield};
use crate::operation::{Gauge, Operation, Pending};
use crate::options::Options;
use crate::process::{Local, Process};
use crate::publishing::{Letter, Receipt, Transaction};
use crate::selecting::Wish;
use crate::values::{Json, Moment, Span, Texts};
use crate::{admin, files, keys, stream};

/// How long an exiting interpreter waits for a broker's last answers.
const LAST_WAIT: Duration = Duration::from_secs(5);
/// How often a closing client with an outbox looks whether it still has a broker to wait for.
const LINK_CHECK: Duration = Duration::from_millis(100);

/// Where the outcome of closing goes.
type Closer = oneshot::Sender<Result<(), Failure>>;

/// Dropping it closes the connection in the background.
#[pyclass(frozen, module = "tidings._tidings")]
pub(crate) struct Client(Local<Held>);

struct Held {
    base: Arc<Base>,
    /// To its keeper, until it is closed.
    order: Mutex<Option<oneshot::Sender<Closer>>>,
}

/// What a client's operations start from.
pub(crate) struct Base {
    pub(crate) process: &'static Process,
    pub(crate) client: tidings_client::Client,
    pub(crate) route: Route,
    /// Those of its configuration file.
    pub(crate) services: Services,
    pub(crate) closed: CancellationToken,
}

impl Client {
    pub(crate) fn new(
        process: &'static Process,
        client: tidings_client::Client,
        route: Route,
        services: Services,
        has_outbox: bool,
    ) -> Self {
        let base = Arc::new(Base { process, client, route, services, closed: CancellationToken::new() });
        let (order, ordered) = oneshot::channel();
        process.keepers.spawn(keep(base.clone(), has_outbox, ordered));
        Self(Local::new(process, Held { base, order: Mutex::new(Some(order)) }))
    }

    fn base(&self) -> Result<Arc<Base>, Failure> {
        Ok(self.0.get()?.base.clone())
    }

    fn sdk(&self) -> Result<&tidings_client::Client, Failure> {
        Ok(&self.0.get()?.base.client)
    }

    /// An operation on the client, which may be given a `timeout`.
    fn start<T, F>(&self, mut options: Options<'_>, work: impl FnOnce(Arc<Base>) -> F) -> PyResult<Operation>
    where
        F: Future<Output = Result<T, Failure>> + Send + 'static,
        T: for<'py> IntoPyObject<'py> + Send + 'static,
    {
        let timeout = options.take("timeout")?;
        options.finish()?;
        Operation::new(self.0.process, work(self.base()?)).limited(timeout)
    }
}

/// Closes a client when that is ordered, when Python drops it, or at exit. A loss that no caller hears of is logged.
async fn keep(base: Arc<Base>, has_outbox: bool, ordered: oneshot::Receiver<Closer>) {
    let (client, exiting) = (&base.client, &base.process.exiting);
    let closer = exiting.run_until_cancelled(ordered).await.and_then(Result::ok);
    let unlinked = async {
        while client.is_connected() {
            sleep(LINK_CHECK).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = client.close() => outcome.map_err(Failure::from),
        () = unlinked, if has_outbox => Ok(()),
        () = exiting.cancelled().then(|()| sleep(LAST_WAIT)) => match has_outbox {
            true => Ok(()),
            false => Err(Failure::closed(format_args!("no broker answered within {LAST_WAIT:?} of exit"))),
        },
    };
    client.abort();
    base.closed.cancel();
    let unheard = match closer {
        Some(closer) => closer.send(outcome).err(),
        None => Some(outcome),
    };
    if let Some(Err(failure)) = unheard {
        tracing::error!("what a client published or acknowledged last may be lost: {}", failure.message);
    }
}

#[pymethods]
impl Client {
    fn publish(
        &self,
        path: &Bound<'_, PyAny>,
        body: &Bound<'_, PyAny>,
        mut options: Options<'_>,
    ) -> PyResult<Operation> {
        let letter = Letter::take(path, body, &mut options)?;
        self.start(options, |base| async move {
            Ok(Receipt::from(base.client.publish(letter.publication().awaited()).await?.await?))
        })
    }

    fn enqueue(
        &self,
        path: &Bound<'_, PyAny>,
        body: &Bound<'_, PyAny>,
        mut options: Options<'_>,
    ) -> PyResult<Operation> {
        let letter = Letter::take(path, body, &mut options)?;
        self.start(options, |base| async move {
            let receipt = base.client.publish(letter.publication()).await?;
            Ok(Pending::new(base.process, receipt, |_, receipt| Receipt::from(receipt)))
        })
    }

    fn publish_file(&self, path: &Bound<'_, PyAny>, file: PathBuf, mut options: Options<'_>) -> PyResult<Operation> {
        let letter = Letter::take(path, &PyBytes::new(path.py(), &[]), &mut options)?;
        let (progress, gauge) = (options.take("progress")?, Gauge::default());
        let sent = gauge.clone();
        let upload = Upload::file(&file).on_progress(move |stage, done, total| {
            if stage == Stage::Sending {
                sent.set(done, total);
            }
        });
        let operation = self.start(options, |base| async move {
            match base.client.upload(letter.publication().awaited(), upload).await {
                Err(tidings_client::Error::File(cause)) => Err(Failure::new("file", format_args!("{file:?}: {cause}"))),
                queued => Ok(Receipt::from(queued?.await?)),
            }
        });
        Ok(operation?.reporting(gauge, progress))
    }

    fn republish(&self, message: &Message, options: Options<'_>) -> PyResult<Operation> {
        let message = message.inner.clone();
        self.start(options, |base| async move {
            Ok(Receipt::from(base.client.publish(Publication::from(&message).awaited()).await?.await?))
        })
    }

    fn flush(&self, options: Options<'_>) -> PyResult<Operation> {
        self.start(options, |base| async move { Ok(base.client.flush().await?) })
    }

    fn request(
        &self,
        path: &Bound<'_, PyAny>,
        body: &Bound<'_, PyAny>,
        mut options: Options<'_>,
    ) -> PyResult<Operation> {
        let (letter, deadline) = (Letter::take(path, body, &mut options)?, take_deadline(&mut options)?);
        self.start(options, |base| async move {
            let reply = base.client.request(letter.publication(), deadline).await?;
            Ok(Pending::new(base.process, reply.shared(), Message::new))
        })
    }

    fn call(&self, path: &Bound<'_, PyAny>, body: &Bound<'_, PyAny>, mut options: Options<'_>) -> PyResult<Operation> {
        let (letter, deadline) = (Letter::take(path, body, &mut options)?, take_deadline(&mut options)?);
        self.start(options, |base| async move {
            Ok(Message::new(base.process, base.client.call(letter.publication(), deadline).await?))
        })
    }

    fn get(&self, id: String, topic: Option<String>, options: Options<'_>) -> PyResult<Operation> {
        self.start(options, |base| async move {
            Ok(Message::new(base.process, base.client.get_from(topic.as_deref(), &id).await?))
        })
    }

    fn get_item(&self, id: String, topic: Option<String>, options: Options<'_>) -> PyResult<Operation> {
        self.start(options, |base| async move {
            Ok(Yield::of(base.process, base.client.get_item(topic.as_deref(), &id).await?))
        })
    }

    fn subscribe(&self, pattern: String, mut options: Options<'_>) -> PyResult<Operation> {
        let opening = stream::subscribe(self.base()?, Wish::live(pattern, &mut options)?, &mut options)?;
        self.start(options, |_| opening)
    }

    fn replay(&self, pattern: String, mut options: Options<'_>) -> PyResult<Operation> {
        let opening = stream::subscribe(self.base()?, Wish::replay(pattern, &mut options)?, &mut options)?;
        self.start(options, |_| opening)
    }

    fn play(&self, patterns: Texts, mut options: Options<'_>) -> PyResult<Operation> {
        let opening = stream::play(self.base()?, patterns.0, &mut options)?;
        self.start(options, |_| opening)
    }

    fn serve(&self, pattern: String, mut options: Options<'_>) -> PyResult<Operation> {
        let opening = stream::serve(self.base()?, Wish::live(pattern, &mut options)?, &mut options)?;
        self.start(options, |_| opening)
    }

    fn send_file(&self, source: PathBuf, to: String, mut options: Options<'_>) -> PyResult<Operation> {
        let (progress, gauge) = (options.take("progress")?, Gauge::default());
        let sending = files::send(self.base()?, source, to, gauge.clone(), &mut options)?;
        Ok(self.start(options, |_| sending)?.reporting(gauge, progress))
    }

    fn receive_files(&self, pattern: String, out: PathBuf, mut options: Options<'_>) -> PyResult<Operation> {
        let opening = files::receive(self.base()?, pattern, out, &mut options)?;
        self.start(options, |_| opening)
    }

    fn transaction(&self) -> PyResult<Transaction> {
        Ok(Transaction::new(self.0.process, self.sdk()?.transaction()))
    }

    fn admin(&self, order: &str, mut options: Options<'_>) -> PyResult<Operation> {
        let work = admin::order(self.sdk()?, order, &mut options)?;
        self.start(options, |_| work)
    }

    fn keys(&self, order: &str, mut options: Options<'_>) -> PyResult<Operation> {
        let work = keys::order(self.base()?, order, &mut options)?;
        self.start(options, |_| work)
    }

    /// Only the first call hears of a failure. Closing goes on if the wait for it ends.
    fn close(&self, timeout: Option<Span>) -> PyResult<Operation> {
        let (Held { base, order }, (closer, outcome)) = (self.0.get()?, oneshot::channel());
        let _ = order.lock().take().map(|order| order.send(closer));
        let closed = base.closed.clone();
        let closing = async move {
            closed.cancelled().await;
            outcome.await.unwrap_or(Ok(()))
        };
        Operation::new(self.0.process, closing).limited(timeout)
    }

    #[getter]
    fn connected(&self) -> PyResult<bool> {
        Ok(self.sdk()?.is_connected())
    }

    #[getter]
    fn id(&self) -> PyResult<u64> {
        Ok(self.sdk()?.id())
    }

    #[getter]
    fn identity(&self) -> PyResult<Option<&str>> {
        Ok(self.sdk()?.identity().map(|identity| identity.name()))
    }

    #[getter]
    fn broker(&self) -> PyResult<String> {
        Ok(self.sdk()?.broker())
    }

    #[getter]
    fn brokers(&self) -> PyResult<Json> {
        Ok(Json::of(self.sdk()?.brokers()))
    }

    #[getter]
    fn max_message_size(&self) -> PyResult<usize> {
        Ok(self.sdk()?.max_message_size())
    }

    fn now(&self) -> PyResult<Moment> {
        Ok(Moment(self.sdk()?.now()))
    }

    fn broker_time(&self) -> PyResult<Moment> {
        Ok(Moment(self.sdk()?.broker_time()))
    }
}

fn take_deadline(options: &mut Options<'_>) -> PyResult<Deadline> {
    Ok(options.take("deadline")?.map_or(Deadline::Estimated, |Span(time)| Deadline::In(time)))
}
