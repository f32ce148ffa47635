//! Looking at, steering and reloading a running guard, on the real executable.
#![cfg(test)]

mod library;
mod reload;
mod rig;
mod steer;
mod usage;
