//! The node's tree: device scan and kubelet device plugin.
