apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
port: @PORT@
cgroupDriver: systemd
resolvConf: ""
makeIPTablesUtilChains: false
localStorageCapacityIsolation: false
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
