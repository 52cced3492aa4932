//! Queries in ClickBench's manner, on its table `hits`.

pub const QUERIES: [&str; 12] = [
    r#"SELECT count(*), sum("ResolutionWidth") FROM hits WHERE "SearchEngineID" > 0"#,
    r#"SELECT avg("WindowClientWidth"), max("ConnectTiming"), sum("IsMobile"), min("ClientEventTime") FROM hits"#,
    r#"SELECT "OS", "UserAgent", count(*) FROM hits GROUP BY 1, 2 ORDER BY 3 DESC, 1, 2 LIMIT 10"#,
    r#"SELECT "RegionID", count(DISTINCT "ClientIP") FROM hits WHERE "IsRefresh" = 0 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"#,
    r#"SELECT "SearchPhrase", max("EventTime") FROM hits WHERE "SearchPhrase" <> '' GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"#,
    r#"SELECT count(*) FROM hits WHERE "Referer" LIKE '%yandex%'"#,
    r#"SELECT "CounterID", min("Title"), count(*) FROM hits WHERE "URL" LIKE '%auto%' AND "IsMobile" = 0 GROUP BY 1"#,
    r#"SELECT "BrowserLanguage", avg(length("URL")) FROM hits GROUP BY 1"#,
    r#"SELECT "Title", count(*) FROM hits WHERE "ResolutionWidth" BETWEEN 1000 AND 1400 GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10"#,
    r#"SELECT * FROM hits WHERE "Referer" LIKE '%mail.ru%' AND "IsRefresh" = 1 AND "Age" > 30"#,
    r#"SELECT "EventTime", "URL" FROM hits WHERE "TraficSourceID" IN (2, 3) ORDER BY 1, 2 LIMIT 20"#,
    r#"SELECT "EventTime" / 3600, count(*), sum("ResponseEndTiming") FROM hits WHERE "URL" LIKE 'http://s%' GROUP BY 1"#,
];
