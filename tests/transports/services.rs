//! Every service over every transport.
