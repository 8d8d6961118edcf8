//! What a newcomer tries first: `--help`, `demo` and `bench`.

use crate::harness::{Broker, Shell, assert_mentions};

/// The commands that a help page lists.
fn commands(help: &str) -> Vec<String> {
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

#[tokio::test]
async fn every_help_page_has_an_example_of_its_own_command() {
    let shell = Shell::new();
    let (mut unvisited, mut visited) = (vec![String::new()], Vec::new());
    while let Some(command) = unvisited.pop() {
        let help = shell.run(&format!("{command} --help")).await.ok().text();
        let (_, examples) = help.split_once("Examples:\n").unwrap_or_else(|| panic!("{command} has no examples"));
        assert_mentions(examples, &format!("tidings{command}"));
        unvisited.extend(commands(&help).iter().map(|name| format!("{command} {name}")));
        visited.push(command.trim().to_owned());
    }

    let promised = "demo,serve,pub,sub,replay,match,why,bench,topic create,topic list,topic show,topic set,\
                    topic delete,client list,client show,client kick,subscription list,subscription show,\
                    get,request,reply,apply,topic schema,durable create,durable list,durable show,durable set,\
                    durable seek,durable delete";
    promised.split(',').for_each(|command| assert!(visited.iter().any(|it| it == command), "{command} is missing"));
}

#[tokio::test]
async fn a_wrong_call_exits_with_2() {
    let broker = Broker::start().await;
    for (line, cause) in [
        ("publish alarms", "pub"),
        ("pub 'alarms/*'", "is a pattern"),
        ("pub alarms -H level:=high", "64-bit integer"),
        ("pub alarms --time noon", "RFC 3339"),
        ("sub 'alarms/ne-*'", "column 11"),
        ("sub alarms --xpath /cap:alert", "--ns cap="),
        ("sub alarms --where 'level >'", "column"),
        ("sub alarms --idle soon", "250ms"),
        ("sub alarms --from yesterday", "-10m"),
        ("sub '**' --from 5", "one topic"),
        ("replay alarms --regex '('", "column"),
        ("replay alarms --from 5 --to 4", "--from lies after --to"),
        ("pub alarms --priority 10", "0 to 9"),
        ("pub alarms --attach -", "takes a file"),
        ("pub alarms - - --id a", "named twice"),
        ("sub alarms --durable a --group b", "cannot be used with"),
        ("sub alarms --exec cat", "--durable"),
        ("sub alarms --group g --exec ' '", "empty"),
        ("sub alarms --group g --exec cat --json", "cannot be used with"),
        ("sub alarms --group g --exec cat --in-flight 1000", "at most 256"),
        ("sub alarms --durable 7", "name"),
        ("replay alarms --deliver-to a --json", "cannot be used with"),
        ("reply 'a/b*' --exec cat", "misplaced"),
        ("durable create a alarms --xpath /p:a", "--ns p="),
        ("durable create a alarms --key-xpath '/a['", "column"),
        ("durable set a", "nothing to change"),
        ("topic create a --schema absent.xsd", "cannot read"),
        ("topic create a --column b=/c", "--archive"),
        ("topic create a/b", "first segment"),
        ("topic create a --max-size big", "64KiB"),
        ("topic list --url nonsense", "not a URL"),
    ] {
        assert_eq!(broker.run(line).await.exits(2).says(cause).text(), "", "{line}");
    }
}

#[tokio::test]
async fn the_demo_gives_three_subscribers_their_shares_twice_and_leaves_nothing() {
    let mut shell = Shell::new();
    let folder = shell.path("");
    shell.export("TMPDIR", folder.to_str().unwrap());

    let lines = shell.run("demo").await.ok().lines();

    let received = |name: &str, what: &str| lines.iter().filter(|it| it.contains(name) && it.contains(what)).count();
    for (name, wanted, unwanted) in
        [("on-call", "power failed", "cabinet"), ("newsroom", "flood", "fog"), ("london-desk", "cabinet", "loss of")]
    {
        assert_eq!((received(name, wanted), received(name, unwanted)), (2, 0), "{name}");
    }
    assert_eq!(shell.list(""), [""; 0]);
}

#[tokio::test]
async fn every_bench_scenario_reports_its_figure_and_removes_its_topic() {
    let broker = Broker::start().await;
    let pid = if cfg!(target_os = "linux") { format!("--pid {}", broker.process_id()) } else { String::new() };
    for (scenario, figure) in [
        ("idle -n 20", "broker_rss_before_bytes"),
        ("stream -n 2", "messages_per_s"),
        ("xpath -n 20", "messages_per_s"),
        ("selector -n 20", "messages_per_s"),
        ("names -n 20", "messages_per_s"),
        ("durable -n 8", "read_back_per_s"),
        ("latency", "p99_us"),
    ] {
        if pid.is_empty() && scenario.starts_with("idle") {
            crate::skip::say("`bench idle` needs Linux");
            continue;
        }
        let report = broker.run(&format!("bench {scenario} --time 200ms --json {pid}")).await.ok().json().remove(0);
        assert_eq!(report["scenario"].as_str(), scenario.split(' ').next());
        assert!(report[figure].as_f64().is_some_and(|figure| figure > 0.0), "{report}");
    }
    assert_eq!(broker.run("topic list --json").await.ok().text(), "");
}
