#include "engine/ops/text/pieces.h"

#include "engine/ops/common/operands.h"

td_status td_cut_strings(td_run *run, td_cut_fn *cut, const void *context, td_string filler) {
    const td_string *texts = run->inputs[0]->data;
    size_t count = td_tensor_count(run->inputs[0]), most = 0;
    for (size_t i = 0; i < count; i++) {
        td_pieces pieces = {0};
        TD_TRY(cut(run, context, texts[i], &pieces));
        most = TD_MAX(most, pieces.count);
    }
    td_shape shape = run->inputs[0]->shape;
    if (run->output_count > 1)
        TD_TRY(td_run_output(run, 1, TD_INT64, &shape));
    if (shape.rank == TD_MAX_RANK)
        return td_run_fail(run, "the result would have more than %d axes", TD_MAX_RANK);
    shape.dims[shape.rank++] = (int64_t)most;
    TD_TRY(td_run_output(run, 0, TD_STRING, &shape));
    for (size_t i = 0; i < count; i++) {
        td_pieces pieces = {(td_string *)run->outputs[0]->data + i * most, 0};
        TD_TRY(cut(run, context, texts[i], &pieces));
        if (run->output_count > 1)
            td_store_index(run->outputs[1], i, (int64_t)pieces.count);
        while (pieces.count < most)
            td_pieces_add(&pieces, filler);
    }
    return TD_OK;
}

void td_infer_pieces(td_inference *inference) {
    td_shape shape = td_data_shape(inference);
    td_infer_output(inference, 0, TD_STRING,
                    td_known_splice(shape, shape.rank, 0, td_shape_of_rank(1)));
    td_infer_output(inference, 1, TD_INT64, shape);
}
