# Alerts on GPUs and their jobs, for `luciola serve --rules`. docs/rules.md lists them.
# Readings far out of range are dcgm-exporter's way to say "blank", so each comparison has an upper bound.
groups:
  - name: gpu-health
    interval: 1m
    rules:
      # The last code, whichever pod's or err_code's series carries it.
      - record: gpu:xid:last
        expr: count_values by (cluster, Hostname, hostname, gpu, UUID) ("xid", DCGM_FI_DEV_XID_ERRORS > 0 < 1000)
      # The gauge repeats a code until the next, also in each new pod's series. This holds for 15 minutes.
      - record: gpu:xid:new
        expr: |
          gpu:xid:last
            unless on (UUID, xid) count_values by (UUID) ("xid", last_over_time(DCGM_FI_DEV_XID_ERRORS[1h] offset 15m))

      - alert: GpuFallenOffBus
        expr: gpu:xid:last{xid="79"}
        labels: {severity: critical}
        annotations:
          summary: &xid GPU {{ $labels.gpu }} of {{ or $labels.Hostname $labels.hostname }} has XID {{ $labels.xid }}
          action: Isolate the node.
      - alert: GpuNeedsReset
        expr: gpu:xid:last{xid=~"48|64|74|95|119|120|143"}
        labels: {severity: critical}
        annotations: {summary: *xid, action: Reset the GPU.}
      - alert: GpuApplicationFault
        expr: gpu:xid:new{xid=~"13|31|94|126"}
        labels: {severity: warning}
        annotations: {summary: *xid, action: Restart the application.}
      - alert: GpuOtherXid
        expr: gpu:xid:new{xid!~"79|48|64|74|95|119|120|143|13|31|94|126"}
        labels: {severity: info}
        annotations: {summary: *xid, action: "None for 43, 63 and 92. Look any other up."}

      - alert: GpuMemoryBeyondRepair
        expr: |
          max by (cluster, Hostname, hostname, gpu, gpu_id, UUID, gpu_uuid) (
            DCGM_FI_DEV_ROW_REMAP_FAILURE == 1 or DCGM_FI_DEV_ECC_DBE_VOL_TOTAL > 0 < 1e8 or gpu_ecc_uncorrect_total > 0 < 1e8
          )
        labels: {severity: critical}
        annotations:
          summary: GPU {{ or $labels.gpu $labels.gpu_id }} of {{ or $labels.Hostname $labels.hostname }} has uncorrectable memory errors
      - alert: GpuHot
        expr: |
          max by (cluster, Hostname, hostname, gpu, gpu_id, UUID, gpu_uuid) (
            DCGM_FI_DEV_GPU_TEMP >= 85 < 200 or gpu_junction_temperature >= 85 < 200
          )
        for: 10m
        keep_firing_for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ or $labels.gpu $labels.gpu_id }} of {{ or $labels.Hostname $labels.hostname }} is at {{ $value }} °C
      # The counter is in nanoseconds.
      - alert: GpuThrottledByHeat
        expr: max by (cluster, Hostname, hostname, gpu, UUID) (rate(DCGM_FI_DEV_THERMAL_VIOLATION[5m]) / 1e9 > 0.1 < 2)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ or $labels.Hostname $labels.hostname }} is throttled {{ humanizePercentage $value }} of the time
      - alert: GpuBlankReadings
        expr: group by (cluster, Hostname, hostname, gpu, UUID) (DCGM_FI_DEV_GPU_UTIL > 100)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ or $labels.Hostname $labels.hostname }} gives blank readings
      # Only where the exporter still answers: a node that is scaled away is no fault.
      - alert: GpuStoppedReporting
        expr: |
          group by (cluster, Hostname, hostname, gpu, UUID) (
            last_over_time(DCGM_FI_DEV_GPU_TEMP[1h]) unless on (UUID) DCGM_FI_DEV_GPU_TEMP and on (cluster, job, instance) up == 1
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ or $labels.Hostname $labels.hostname }} is missing from its exporter's metrics
      - alert: GpuExporterDown
        expr: up{job=~".*dcgm.*"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: dcgm-exporter at {{ $labels.instance }} does not answer

  - name: gpu-jobs
    interval: 1m
    rules:
      # `workload` is the first of training_job, hpc_job, job_id, and the namespace with the pod's name less its rank.
      # Under the Prometheus Operator `pod` names the exporter, and the workload's is `exported_pod`.
      - record: workload_gpu:utilisation:max
        expr: |
          max by (cluster, Hostname, hostname, gpu, UUID, workload) (
            label_replace(label_replace(label_replace(label_replace(
                label_join(DCGM_FI_DEV_GPU_UTIL{exported_pod!=""} <= 100, "workload", "/", "exported_namespace", "exported_pod")
              or
                label_join(DCGM_FI_DEV_GPU_UTIL{exported_pod="", pod!="", pod!~".*dcgm-exporter.*"} <= 100, "workload", "/", "namespace", "pod")
              or ignoring (workload)
                DCGM_FI_DEV_GPU_UTIL <= 100,
              "workload", "$1", "workload", "(.+?)(-master|-worker)?(-[0-9]+)+(-[a-z0-9]{5})?"),
              "workload", "$1", "job_id", "(.+)"),
              "workload", "$1", "hpc_job", "(.+)"),
              "workload", "$1", "training_job", "(.+)")
          )
      # Of the busy GPUs: an idle one lowers its clock by design, and the straggler is the busy one.
      - record: workload_gpu:sm_clock:busy
        expr: |
          max by (UUID) (DCGM_FI_DEV_SM_CLOCK < 1e5)
            * on (UUID) group_right () group without () (workload_gpu:utilisation:max{workload!=""} > 50)
      - record: workload:sm_clock:median
        expr: quantile by (cluster, workload) (0.5, workload_gpu:sm_clock:busy)

      # 10% and three median absolute deviations under the job's median.
      - alert: GpuStraggler
        expr: |
          workload_gpu:sm_clock:busy < on (cluster, workload) group_left () 0.9 * workload:sm_clock:median
          and
          workload_gpu:sm_clock:busy < on (cluster, workload) group_left () workload:sm_clock:median - 3 * quantile by (cluster, workload) (
            0.5, abs(workload_gpu:sm_clock:busy - on (cluster, workload) group_left () workload:sm_clock:median)
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: GPU {{ $labels.gpu }} of {{ or $labels.Hostname $labels.hostname }} slows {{ $labels.workload }}, at {{ $value }} MHz
      # Utilisation reads 100 while a collective hangs.
      - alert: GpuJobHung
        expr: |
          avg by (cluster, workload) (workload_gpu:utilisation:max{workload!=""}) > 95
          and
          max by (cluster, workload) (
            max by (UUID) (DCGM_FI_PROF_PIPE_TENSOR_ACTIVE <= 1) * on (UUID) group_right () group without () (workload_gpu:utilisation:max)
          ) < 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.workload }} keeps its GPUs busy with no tensor activity"
      - alert: GpuHeldIdle
        expr: |
          count by (cluster, workload) (
            workload_gpu:utilisation:max{workload!=""} == 0
              and on (UUID) max by (UUID) (max_over_time(DCGM_FI_DEV_GPU_UTIL[2m])) == 0
              and on (UUID) DCGM_FI_DEV_POWER_USAGE < 150
          )
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.workload }} holds {{ $value }} idle GPUs"
