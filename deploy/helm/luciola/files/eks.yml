# Scrapes the exporters of a GPU fleet on EKS, found by the labels that their usual charts give their pods.
# Prometheus reads this file too.
global:
  scrape_interval: 30s
  scrape_timeout: 10s

scrape_configs:
  # The GPU Operator's and NVIDIA's own chart label their pods differently.
  - job_name: dcgm-exporter
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app=nvidia-dcgm-exporter}]
      - role: pod
        selectors: [{role: pod, label: "app.kubernetes.io/name=dcgm-exporter,app!=nvidia-dcgm-exporter"}]
    relabel_configs:
      - &running {source_labels: [__meta_kubernetes_pod_phase], regex: Running, action: keep}
      - &metrics-port
        source_labels: [__meta_kubernetes_pod_container_port_name]
        regex: metrics|http-metrics
        action: keep
      # A series is named for its machine, so that it goes on when the exporter's pod is replaced. The
      # exporter's own pod and namespace are not added: those labels stay the workload's.
      - &instance {source_labels: [__meta_kubernetes_pod_node_name], target_label: instance}
      - &node {source_labels: [__meta_kubernetes_pod_node_name], target_label: node}

  # AWS' node-exporter with EFA counters. Its other metrics would repeat those of the next job.
  - job_name: efa-exporter
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: "app.kubernetes.io/name in (efa-node-exporter,efa-exporter)"}]
    relabel_configs: [*running, *metrics-port, *instance, *node]
    metric_relabel_configs:
      - {source_labels: [__name__], regex: node_amazonefa_.+, action: keep}

  - job_name: node-exporter
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: "app.kubernetes.io/name in (prometheus-node-exporter,node-exporter)"}]
    relabel_configs: [*running, *metrics-port, *instance, *node]

  # Start it with --metric-labels-allowlist=pods=[*], or kube_pod_labels will not name training jobs.
  - job_name: kube-state-metrics
    scrape_timeout: 25s
    body_size_limit: 400MB
    sample_limit: 3000000
    kubernetes_sd_configs:
      - role: pod
        selectors: [{role: pod, label: app.kubernetes.io/name=kube-state-metrics}]
    relabel_configs:
      - *running
      - {source_labels: [__meta_kubernetes_pod_container_port_name], regex: http|http-metrics, action: keep}
