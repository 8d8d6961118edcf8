//! Applications that find each other and exchange messages, with no broker to run.
