# Takes the first row of pmap's axis, given --set devices=1.
version: 1
sizes: {device: devices}
trim: [device]
rules:
  - {from: state.fc.kernel, to: weight, axes: device in out -> (device out) in}
  - {from: state.fc.bias, to: bias, axes: device out -> (device out)}
ignore: [state.step, "dynamic_scale.*"]
