//! A clock that is corrected by NTP or by a broker.
