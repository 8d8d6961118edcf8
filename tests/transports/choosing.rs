//! Which of several URLs is taken.
