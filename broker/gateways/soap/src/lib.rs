//! Web services: SOAP and the WS-* specifications, translated onto the core's door.
