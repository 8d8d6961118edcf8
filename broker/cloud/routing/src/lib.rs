//! Links between Tidings brokers, the routes over them, and lines from any broker to any other.
