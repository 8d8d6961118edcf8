//! Hosts on one switch.

use crate::{Host, INTERFACE};

const SWITCH: u8 = 254;

/// Hosts on a bridge, which passes every multicast packet to all of them.
#[derive(Clone)]
pub struct Lan {
    switch: Host,
    hosts: Vec<Host>,
}

impl Lan {
    /// The addresses of the `size` hosts end in 1, 2 and so on.
    pub fn new(size: usize) -> Self {
        let switch = Host::new(SWITCH);
        // A bridge without a hardware address of its own would change it with every new port.
        switch.ip(&format!("link add name {INTERFACE} address 02:00:00:00:00:fe type bridge mcast_snooping 0"));
        switch.bring_up();
        let mut lan = Self { switch, hosts: Vec::new() };
        for _ in 0..size {
            lan.add_host();
        }
        lan
    }

    /// Plugs in one more.
    pub fn add_host(&mut self) -> Host {
        let number = u8::try_from(self.hosts.len() + 1).ok().filter(|&it| it < SWITCH).expect("the switch is full");
        let (host, port) = (Host::new(number), format!("port{number}"));
        let far_end = format!("peer name {INTERFACE} netns {}", host.path());
        self.switch.ip(&format!("link add name {port} up master {INTERFACE} type veth {far_end}"));
        host.bring_up();
        host.await_carrier(INTERFACE);
        self.switch.await_carrier(&port);
        self.switch.await_carrier(INTERFACE);
        self.hosts.push(host.clone());
        host
    }

    /// Counted from 0.
    pub fn host(&self, index: usize) -> &Host {
        &self.hosts[index]
    }

    /// All but the switch.
    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    /// The bridge is a host too, whose addresses end in 254. It is a good place for a test and its clients. Its faults
    /// strike only what is meant for itself.
    pub fn switch(&self) -> &Host {
        &self.switch
    }
}
