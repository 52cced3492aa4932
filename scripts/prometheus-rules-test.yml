# The two alerts that the example gives no cause for.
rule_files: [../examples/prometheus-rules.yml]

tests:
  - interval: 1m
    input_series:
      - { series: 'colcache_heap_fallbacks_total{cache="held"}', values: 0+5x20 }
      - { series: 'colcache_heap_fallbacks_total{cache="recovered"}', values: 0+5x3 15x17 }
      - { series: 'colcache_disk_errors_total{cache="failing", kind="io"}', values: 0+1x20 }
      - { series: 'colcache_disk_on{cache="off"}', values: 0x20 }
      - { series: 'colcache_disk_budget_bytes{cache="off"}', values: 1000x20 }
      - { series: 'colcache_disk_on{cache="diskless"}', values: 0x20 }
      - { series: 'colcache_disk_budget_bytes{cache="diskless"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (alertname, cache) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ColcacheOutsideBudget", cache="held"}', value: 1 }
          - { labels: '{alertname="ColcacheDiskFailing", cache="failing"}', value: 1 }
          - { labels: '{alertname="ColcacheDiskFailing", cache="off"}', value: 1 }
