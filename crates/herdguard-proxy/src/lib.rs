//! The listeners, connection pools and admin API of herdguard.
