-- The soak's traffic, for a model "m" that doubles its input: JSON, binary, padded, streamed,
-- TF Serving and wrong requests. Each reply is checked, mostly against the number in its id.
--     wrk -t1 -s mixed.lua URL

local ffi = require("ffi")
local main_thread
local serial = 0
wrong = 0

function setup(thread)
    main_thread = thread
end

local function v2(x, contents)
    local form = '{"id":"%d","inputs":[{"name":"x","datatype":"FP32","shape":[1,1],%s}]}'
    return string.format(form, x, contents or string.format('"data":[%d]', x))
end

local function post(path, body, headers)
    return wrk.format("POST", path, headers or {}, body)
end

local infer = "/v2/models/m/infer"
local kinds = {
    function(x) return post(infer, v2(x)) end,
    function(x)
        local head = v2(x, '"parameters":{"binary_data_size":4}')
        local tensor = ffi.string(ffi.new("float[1]", x), 4)
        return post(infer, head .. tensor, {["Inference-Header-Content-Length"] = #head})
    end,
    function(x) return post(infer, v2(x, '"data":[' .. string.rep(" ", 20000) .. x .. "]")) end,
    function(x) return post(infer .. "_stream", v2(x) .. "\n" .. v2(x + 1)) end,
    function(x) return post("/v1/models/m:predict", '{"instances":[[' .. x .. "],[" .. 3 * x .. "]]}") end,
    function(x) return post(infer, v2(x, '"data":["wrong on purpose"]')) end,
}

function request()
    serial = serial + 1
    return kinds[serial % #kinds + 1](serial % 99991 + 1)
end

local function is_right(status, body)
    if status ~= 200 then
        return status == 400 and body:find("wrong on purpose", 1, true)
    end
    local first, second = body:match('"predictions":%[%[(.-)%],%[(.-)%]')
    if first then
        return tonumber(first) > 0 and 3 * tonumber(first) == tonumber(second)
    end
    local answers = 0
    for id, y in body:gmatch('"id":"(%d+)".-"data":%[(.-)%]') do
        answers = answers + (tonumber(y) == 2 * tonumber(id) and 1 or math.huge)
    end
    return answers == (body:find('"summary"', 1, true) and 2 or 1)
end

function response(status, _, body)
    if not is_right(status, body) then
        wrong = wrong + 1
        io.stderr:write(status, " ", body, "\n")
    end
end

function done(summary, latency)
    local errors, bad = summary.errors, main_thread:get("wrong")
    print(string.format(
        '{"seconds":%f,"succeeded":%d,"refused":0,"failed":%d,"p50":%f,"p99":%f}',
        summary.duration / 1e6, summary.requests - bad,
        bad + errors.connect + errors.read + errors.write + errors.timeout,
        latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
