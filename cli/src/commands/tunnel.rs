//! `tidings tunnel`

use std::io::{self, Write};
use std::time::Duration;

use tidings_client::Client;
use tidings_tunnel::{Error, Ports, Tunnel};
use tidings_wire::units::parse_duration;

use crate::args::Connection;
use crate::console::{allow_many_files, say};
use crate::failure::WrongCall;
use crate::stop::Stop;

/// Packets that may wait in this process. With several listeners at once, the default would have some refused.
const INBOX_BYTES: u32 = 32 << 20;

const EXAMPLES: &str = "\
Examples:
  tidings tunnel offer db db.internal:5432         where the database can be reached
  tidings tunnel listen db 15432                   where it is wanted; then connect to 127.0.0.1:15432

  tidings tunnel offer grid 2811,50000-50009       GridFTP's control port and its data ports
  tidings tunnel listen grid 2811,50000-50009

Both ends only call out to brokers, and connections go on when a link breaks or a broker dies. Each end prints what it
listens on or offers, and then `ready`. SIGINT and SIGTERM reset the connections that are open, and end it with 0.

With a KMC, offering takes a grant to subscribe to `tunnels/NAME`. Listening takes one to publish there, and one to
subscribe to anything else, such as `tunnels/NAME/data`.";

/// Carry TCP connections through the cloud
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    #[command(subcommand)]
    end: End,
    /// Reset the connections when the far end has been out of reach for this long
    #[arg(long, global = true, value_name = "D", value_parser = parse_duration, default_value = "2m")]
    patience: Duration,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum End {
    /// Connect to a fixed target for whoever listens under this name
    #[command(after_help = EXAMPLES)]
    Offer {
        /// The name under which the ends meet
        #[arg(value_name = "NAME", value_parser = Tunnel::named)]
        tunnel: Tunnel,
        /// The target: ports and ranges with commas between them, on 127.0.0.1 unless a host is given
        #[arg(value_name = "[HOST:]PORTS")]
        target: Ports,
    },
    /// Take connections, and carry them to whoever offers this name
    #[command(after_help = EXAMPLES)]
    Listen {
        /// The name under which the ends meet
        #[arg(value_name = "NAME", value_parser = Tunnel::named)]
        tunnel: Tunnel,
        /// As many ports as the target has, in its order, on 127.0.0.1 unless a host is given. 0 is any free one
        #[arg(value_name = "[HOST:]PORTS")]
        ports: Ports,
    },
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    allow_many_files();
    let options = Client::builder().give_up_after(Duration::MAX).window(INBOX_BYTES);
    let client = args.connection.open_with("tunnel", options).await?;
    // Each end runs on the thread of its client's connection, so that no packet has to wake another.
    let running = match args.end {
        End::Offer { tunnel, target } => {
            let line = format!("offering {target}");
            let offer = tunnel.patience(args.patience).offer(client, target).await.map_err(classify)?;
            tokio::spawn(offer.run(announce([line])?))
        }
        End::Listen { tunnel, ports } => {
            let listener = tunnel.patience(args.patience).listen(client, ports).await.map_err(classify)?;
            if let Some(open) = listener.addresses().iter().find(|it| !it.ip().is_loopback()) {
                say(format_args!("warning: whoever can reach {} can use the tunnel", open.ip()));
            }
            let lines: Vec<_> = listener.addresses().iter().map(|address| format!("listening {address}")).collect();
            tokio::spawn(listener.run(announce(lines)?))
        }
    };
    running.await?.map_err(classify)
}

/// Prints the lines and `ready`, and returns the wait for a signal.
fn announce(lines: impl IntoIterator<Item = String>) -> io::Result<impl Future<Output = ()>> {
    let (stop, mut out) = (Stop::listen()?, io::stdout().lock());
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}"))?;
    writeln!(out, "ready")?;
    Ok(async move { stop.asked().await })
}

/// So that the exit status is right.
fn classify(error: Error) -> anyhow::Error {
    match error {
        Error::BadArgument(cause) => WrongCall(cause).into(),
        Error::Client(error) => error.into(),
        other => other.into(),
    }
}
