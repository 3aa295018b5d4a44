# A site's file replaces these values, and the command line replaces both.
site: null
partition: null
account: null
qos: null
time: "2:00:00"
memory: auto
cpus: 4
gpu_type: null
array_size: 8
max_parallel: null
max_array: 1000  # one less than the site's MaxArraySize
max_requeues: 50
setup: []
options: {}
wait: true
