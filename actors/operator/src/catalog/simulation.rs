//! Seeded histories of the pure parts.
