//! A PKCS#11 module that wraps SoftHSM and misbehaves as real tokens do.
