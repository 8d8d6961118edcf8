//! The `tidings` command: arguments and printing, a file a command.

mod args;
mod commands;
mod console;
mod exec;
mod failure;
mod inputs;
mod listing;
mod receiving;
mod secrets;
mod stop;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::commands::{
    access, apply, audit, bench, client, demo, durable, get, grant, identity, key, matching, publish, replay, reply,
    request, serve, subscribe, subscription, team, token, topic, whoami, why,
};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const EXAMPLES: &str = "\
Examples:
  tidings demo
  tidings serve
  tidings sub 'alarms/**' --xpath '/Alarm[severity = \"MAJOR\"]'
  tidings pub alarms/london/ne-7 alarm.xml

Exit status: 0 done, 1 refused or failed, 2 wrong call (a bad filter included).";

/// A publish/subscribe broker that routes XML by content
#[derive(Parser)]
#[command(version, after_help = EXAMPLES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Args),
    Serve(serve::Args),
    Pub(publish::Args),
    Sub(subscribe::Args),
    Replay(replay::Args),
    Get(get::Args),
    Request(request::Args),
    Reply(reply::Args),
    Send(commands::send::Args),
    Receive(commands::receive::Args),
    Tunnel(commands::tunnel::Args),
    Bridge(Box<commands::bridge::Args>),
    Domain(commands::domain::Args),
    Match(matching::Args),
    Topic(topic::Args),
    Durable(durable::Args),
    Webhook(commands::webhook::Args),
    Soap(commands::soap::Args),
    Apply(apply::Args),
    Client(client::Args),
    Subscription(subscription::Args),
    Why(why::Args),
    Time(commands::time::Args),
    Kmc(commands::kmc::Args),
    Identity(identity::Args),
    Whoami(whoami::Args),
    Grant(grant::GrantArgs),
    Revoke(grant::RevokeArgs),
    Grants(grant::ListArgs),
    Team(team::Args),
    Access(access::Args),
    Key(key::Args),
    Token(token::Args),
    Audit(audit::Args),
    Discover(commands::discover::Args),
    Cloud(commands::cloud::Args),
    Store(commands::store::Args),
    Bench(bench::Args),
}

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return failure::report_usage(&error),
    };
    let outcome = match command {
        Command::Demo(demo::Args {}) => console::run(demo::run()),
        Command::Serve(args) => serve::run(args),
        Command::Pub(args) => console::run(publish::run(args)),
        Command::Sub(args) => console::run(subscribe::run(args)),
        Command::Replay(args) => console::run(replay::run(args)),
        Command::Get(args) => console::run(get::run(args)),
        Command::Request(args) => console::run(request::run(args)),
        Command::Reply(args) => console::run(reply::run(args)),
        Command::Domain(args) => console::run(commands::domain::run(args)),
        Command::Send(args) => console::run(commands::send::run(args)),
        Command::Receive(args) => console::run(commands::receive::run(args)),
        Command::Tunnel(args) => console::run(commands::tunnel::run(args)),
        Command::Bridge(args) => console::run(commands::bridge::run(*args)),
        Command::Match(args) => matching::run(args),
        Command::Topic(args) => console::run(topic::run(args)),
        Command::Durable(args) => console::run(durable::run(args)),
        Command::Webhook(args) => console::run(commands::webhook::run(args)),
        Command::Soap(args) => console::run(commands::soap::run(args)),
        Command::Apply(args) => console::run(apply::run(args)),
        Command::Client(args) => console::run(client::run(args)),
        Command::Subscription(args) => console::run(subscription::run(args)),
        Command::Why(args) => console::run(why::run(args)),
        Command::Time(args) => console::run(commands::time::run(args)),
        Command::Kmc(args) => commands::kmc::run(args),
        Command::Identity(args) => console::run(identity::run(args)),
        Command::Whoami(args) => console::run(whoami::run(args)),
        Command::Grant(args) => console::run(grant::grant(args)),
        Command::Revoke(args) => console::run(grant::revoke(args)),
        Command::Grants(args) => console::run(grant::list(args)),
        Command::Team(args) => console::run(team::run(args)),
        Command::Access(args) => console::run(access::run(args)),
        Command::Key(args) => console::run(key::run(args)),
        Command::Token(args) => console::run(token::run(args)),
        Command::Audit(args) => console::run(audit::run(args)),
        Command::Discover(args) => console::run(commands::discover::run(args)),
        Command::Cloud(args) => console::run(commands::cloud::run(args)),
        Command::Store(args) => commands::store::run(args),
        Command::Bench(args) => bench::run(args),
    };
    outcome.map_or_else(|error| failure::report(&error), |()| ExitCode::SUCCESS)
}
