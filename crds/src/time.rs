//! Conversions between our timestamps and the API's, which hold whole seconds.
//!
//! Truncating here keeps a status equal to what the API server echoes back, so it is not written twice.

use jiff::Timestamp;
pub use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

pub fn to_api(at: Timestamp) -> Time {
    Time(k8s_openapi::jiff::Timestamp::from_second(at.as_second()).unwrap_or_default())
}

pub fn from_api(time: &Time) -> Timestamp {
    Timestamp::from_second(time.0.as_second()).unwrap_or_default()
}
