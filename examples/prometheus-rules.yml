groups:
  - name: colcache
    rules:
      - record: colcache:requests:rate5m
        expr: sum without (tier) (rate(colcache_hits_total[5m])) + rate(colcache_misses_total[5m])
      - record: colcache:hit_rate:rate5m
        expr: 1 - rate(colcache_misses_total[5m]) / colcache:requests:rate5m
      - record: colcache:curve_miss_ratio:rate5m
        expr: rate(colcache_curve_misses_total[5m]) / ignoring (factor) group_left colcache:requests:rate5m

      - alert: ColcacheNeedsMemory
        expr: colcache:curve_miss_ratio:rate5m{factor="1"} - ignoring (factor) colcache:curve_miss_ratio:rate5m{factor="2"} > 0.2
        for: 30m
        annotations:
          summary: Twice the budget would serve {{ $value | humanizePercentage }} more of the requests from memory
      - alert: ColcacheOutsideBudget
        expr: rate(colcache_heap_fallbacks_total[5m]) > 0
        for: 10m
        annotations:
          summary: Readers hold the whole budget, so reads are getting copies on the heap
      - alert: ColcacheDiskFailing
        expr: sum without (kind) (rate(colcache_disk_errors_total[5m])) > 0 or (colcache_disk_on == 0 and colcache_disk_budget_bytes > 0)
        for: 10m
        annotations:
          summary: The disk tier keeps failing, or has turned itself off
