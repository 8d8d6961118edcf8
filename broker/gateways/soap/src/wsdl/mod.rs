//! Operations, by which requests are told apart, and the WSDL 1.1 that describes them.
//!
//! A WSDL is whole in itself, since its reader may reach nothing else. It gives actions only as `soapAction`: toolkits
//! that find `wsam:Action` add addressing headers unasked, and so twice for a user who has asked too.

use crate::envelope::Soap;
use crate::xml::{Element, Namespace, Xml};

pub(crate) const WSDL: Namespace = Namespace::new("wsdl", "http://schemas.xmlsoap.org/wsdl/");

/// A request, and its reply if it has one.
#[derive(Debug)]
pub(crate) struct Operation {
    /// Of the request's element, and of the reply's.
    pub(crate) namespace: Namespace,
    /// Also that of the request's element.
    pub(crate) name: &'static str,
    pub(crate) action: &'static str,
    pub(crate) reply: Option<Reply>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Reply {
    /// `None` if the Body is empty.
    pub(crate) element: Option<&'static str>,
    pub(crate) action: &'static str,
}

impl Operation {
    pub(crate) const fn one_way(namespace: Namespace, name: &'static str, action: &'static str) -> Self {
        Self { namespace, name, action, reply: None }
    }

    pub(crate) const fn answered(self, element: Option<&'static str>, action: &'static str) -> Self {
        Self { reply: Some(Reply { element, action }), ..self }
    }

    pub(crate) fn is_asked_by(&self, payload: Element<'_>) -> bool {
        payload.is(self.namespace, self.name)
    }

    /// Toolkits derive an action from whichever port type they know the operation in, so only its end has to agree.
    pub(crate) fn takes_action(&self, action: &str) -> bool {
        let end = action.rsplit(['/', ':']).next().unwrap_or_default();
        action == self.action || end.strip_suffix("Request").unwrap_or(end) == self.name
    }
}

/// Operations that are served at one URL, in both versions of SOAP.
pub(crate) struct Port {
    name: &'static str,
    url: String,
    operations: Vec<&'static Operation>,
}

impl Port {
    pub(crate) fn new(name: &'static str, url: &str, operations: impl IntoIterator<Item = &'static Operation>) -> Self {
        Self { name, url: url.to_owned(), operations: operations.into_iter().collect() }
    }

    /// That of its binding, and of its place in the service.
    fn name_in(&self, soap: Soap) -> String {
        format!("{}Soap{}", self.name, if soap == Soap::V11 { 11 } else { 12 })
    }

    fn write_messages(&self, xml: &mut Xml) {
        for operation in &self.operations {
            let reply = operation.reply.map(|reply| ("Response", reply.element));
            for (suffix, element) in [("Request", Some(operation.name))].into_iter().chain(reply) {
                named(xml, "message", &format!("{}{}{suffix}", self.name, operation.name), |xml| {
                    let Some(element) = element else { return };
                    named(xml, "part", "body", |xml| {
                        let element = xml.qualify(operation.namespace, element);
                        xml.attribute("element", &element);
                    });
                });
            }
        }
    }

    fn write_type(&self, xml: &mut Xml) {
        named(xml, "portType", self.name, |xml| {
            for operation in &self.operations {
                named(xml, "operation", operation.name, |xml| {
                    for (direction, suffix) in directions(operation) {
                        let message = format!("tns:{}{}{suffix}", self.name, operation.name);
                        xml.element(WSDL, direction, |xml| xml.attribute("message", &message));
                    }
                });
            }
        });
    }

    fn write_binding(&self, soap: Soap, xml: &mut Xml) {
        let binding = binding_of(soap);
        named(xml, "binding", &self.name_in(soap), |xml| {
            xml.attribute("type", &format!("tns:{}", self.name));
            xml.element(binding, "binding", |xml| {
                xml.attribute("style", "document");
                xml.attribute("transport", "http://schemas.xmlsoap.org/soap/http");
            });
            for operation in &self.operations {
                named(xml, "operation", operation.name, |xml| {
                    xml.element(binding, "operation", |xml| xml.attribute("soapAction", operation.action));
                    for (direction, _) in directions(operation) {
                        xml.element(WSDL, direction, |xml| {
                            xml.element(binding, "body", |xml| xml.attribute("use", "literal"))
                        });
                    }
                });
            }
        });
    }

    fn write_address(&self, soap: Soap, xml: &mut Xml) {
        named(xml, "port", &self.name_in(soap), |xml| {
            xml.attribute("binding", &format!("tns:{}", self.name_in(soap)));
            xml.element(binding_of(soap), "address", |xml| xml.attribute("location", &self.url));
        });
    }
}

/// A service, whose first port is the one that toolkits take unless they are told otherwise.
pub(crate) struct Description {
    name: &'static str,
    namespace: &'static str,
    schemas: Vec<&'static str>,
    ports: Vec<Port>,
}

impl Description {
    /// Each schema comes after those that it imports.
    pub(crate) fn new(name: &'static str, namespace: &'static str, schemas: &[&'static str]) -> Self {
        Self { name, namespace, schemas: schemas.to_vec(), ports: Vec::new() }
    }

    pub(crate) fn with(mut self, port: Port) -> Self {
        self.ports.push(port);
        self
    }

    pub(crate) fn write(&self) -> String {
        let bound = || self.ports.iter().flat_map(|port| Soap::ALL.map(|soap| (port, soap)));
        let mut xml = Xml::default();
        named(&mut xml, "definitions", self.name, |xml| {
            xml.attribute("targetNamespace", self.namespace);
            xml.declare(Namespace::new("tns", self.namespace));
            Soap::ALL.into_iter().for_each(|soap| xml.declare(binding_of(soap)));
            xml.element(WSDL, "types", |xml| self.schemas.iter().for_each(|schema| xml.insert(schema)));
            self.ports.iter().for_each(|port| port.write_messages(xml));
            self.ports.iter().for_each(|port| port.write_type(xml));
            bound().for_each(|(port, soap)| port.write_binding(soap, xml));
            named(xml, "service", self.name, |xml| bound().for_each(|(port, soap)| port.write_address(soap, xml)));
        });
        xml.into_string()
    }
}

pub(crate) fn binding_of(soap: Soap) -> Namespace {
    match soap {
        Soap::V11 => Namespace::new("soap", "http://schemas.xmlsoap.org/wsdl/soap/"),
        Soap::V12 => Namespace::new("soap12", "http://schemas.xmlsoap.org/wsdl/soap12/"),
    }
}

fn directions(operation: &Operation) -> impl Iterator<Item = (&'static str, &'static str)> {
    [("input", "Request")].into_iter().chain(operation.reply.map(|_| ("output", "Response")))
}

fn named(xml: &mut Xml, kind: &str, name: &str, fill: impl FnOnce(&mut Xml)) {
    xml.element(WSDL, kind, |xml| {
        xml.attribute("name", name);
        fill(xml);
    });
}
