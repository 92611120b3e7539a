-- Posts one file again and again, and ends with a line of JSON:
--     wrk -s post.lua [-H HEADER...] URL -- BODY [PAUSE_MS]
-- With a pause, each connection waits that long between requests, and statuses are told apart.
-- Reading replies slows wrk down, so otherwise they are only counted.

local threads = {}
statuses = {}

function setup(thread)
    table.insert(threads, thread)
end

function delay()
    return pause
end

function response(status)
    statuses[status] = (statuses[status] or 0) + 1
end

function init(args)
    wrk.method = "POST"
    wrk.body = assert(io.open(args[1], "rb")):read("*a")
    pause = tonumber(args[2])
    if not pause then
        delay, response = nil, nil
    end
end

function done(summary, latency)
    local refused = 0
    for _, thread in ipairs(threads) do
        refused = refused + (thread:get("statuses")[503] or 0)
    end
    local errors = summary.errors
    print(string.format(
        '{"seconds":%f,"succeeded":%d,"refused":%d,"failed":%d,"p50":%f,"p99":%f}',
        summary.duration / 1e6, summary.requests - errors.status, refused,
        errors.status - refused + errors.connect + errors.read + errors.write + errors.timeout,
        latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
