//! What a request says of who sends it and for whom, before any of that is believed.

use http::{HeaderName, HeaderValue};

/// An empty value stands for none.
#[derive(Debug, Clone, Copy, Default)]
pub struct Claims<'h> {
    pub token: Claim<'h>,
    pub caller: Claim<'h>,
    pub tenant: Claim<'h>,
    pub job: Claim<'h>,
    pub priority: Claim<'h>,
    pub user_agent: &'h [u8],
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Claim<'h> {
    pub value: &'h [u8],
    /// It was also made with another value.
    pub is_contradicted: bool,
}

impl<'h> Claim<'h> {
    pub fn add(&mut self, mut value: &'h [u8]) {
        // A name is stored without these, so `checkout ` must be checked as `checkout`.
        while let [b' ', rest @ ..] | [rest @ .., b' '] = value {
            value = rest;
        }
        if self.value.is_empty() {
            self.value = value;
        } else {
            self.is_contradicted |= !value.is_empty() && value != self.value;
        }
    }
}

impl<'h> Claims<'h> {
    pub fn note(&mut self, name: &HeaderName, value: &'h HeaderValue) {
        let claim = match name.as_str() {
            "user-agent" => return self.user_agent = value.as_bytes(),
            "herdguard-token" => &mut self.token,
            "herdguard-caller" => &mut self.caller,
            "herdguard-tenant" => &mut self.tenant,
            "herdguard-job" => &mut self.job,
            "herdguard-priority" => &mut self.priority,
            _ => return,
        };
        claim.add(value.as_bytes());
    }
}
