image: {repository: localhost/busybox, tag: test}
discoveryImage: {repository: example.com/go-operator, tag: v0.12.1}
hsmdevice:
  enabled: true
  devices:
    - name: pico-hsm
      deviceType: PicoHSM
      # One object, as before 0.10.
      discovery: {usb: {vendorId: "2e8a", productId: "10fd"}}
      pkcs11: {libraryPath: /usr/lib/softhsm/libsofthsm2.so, slotId: 0, pinSecret: {name: hsm-pin, key: pin}}
      mirroring: {policy: None}
# Not the Go chart's: they make SoftHSM stand in for the two Picos after the upgrade.
discovery: {sysfsRoot: /var/lib/sysfs-fixture}
agent:
  extraVolumes: [{name: vendor, hostPath: {path: /var/lib/vendor-token}}]
  extraVolumeMounts: [{name: vendor, mountPath: /var/lib/softhsm/tokens}]
